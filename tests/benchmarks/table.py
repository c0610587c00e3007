"""The table of figures, printed a row at a time."""


def heading():
    print(f"{'FIGURE':<62}{'MEASURED':>14}{'RATIO':>9}  TARGET")


def row(name, value, unit, *, against=None, at_most=None):
    """`at_most` bounds the ratio to `against`, or with none the value itself."""
    judged = value if against is None else value / against
    ratio = "" if against is None else f"{judged:.2f}x"
    target = ""
    if at_most is not None:
        target = f"{at_most:g}{'x' if ratio else ''} {'met' if judged <= at_most else 'MISSED'}"
    figure = f"{value:,}" if isinstance(value, int) else f"{value:,.{1 if value >= 10 else 2}f}"
    print(f"{name:<62}{figure:>10} {unit:<3}{ratio:>9}  {target}".rstrip(), flush=True)
