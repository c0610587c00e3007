"""`artifacts`."""

import click


@click.group()
def artifacts() -> None:
    """Artifacts."""
