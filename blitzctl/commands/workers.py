"""`workers`."""

import click


@click.group()
def workers() -> None:
    """Workers."""
