"""`skills`."""

import click


@click.group()
def skills() -> None:
    """Skills."""
