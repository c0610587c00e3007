"""`memory`."""

import click


@click.group()
def memory() -> None:
    """Notes."""
