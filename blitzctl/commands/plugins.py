"""`plugins`."""

import click


@click.group()
def plugins() -> None:
    """Plugins."""
