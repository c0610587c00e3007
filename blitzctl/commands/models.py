"""`models` and `auth`."""

import sys
from collections.abc import Sequence

import click

from blitz.v1 import model_service_pb2 as pb
from blitz.v1.types_pb2 import Caller
from blitzctl.commands.common import connect, dir_option, examples, json_option, read_stdin
from blitzctl.connection.caller import this_caller
from blitzctl.render.json import print_json, report
from blitzctl.render.table import Cell, print_table
from blitzctl.render.text import hint, out, safe

_MAX_KEY_BYTES = 2**16


@click.command(epilog=examples("blitz models", "blitz models --all sonnet"))
@click.argument("text", default="")
@click.option("-a", "--all", "everything", is_flag=True, help="Also those that you have no key for.")
@dir_option
@json_option
def models(text: str, everything: bool, caller: Caller, as_json: bool) -> None:
    """List the models that you can use, with their prices.

    With TEXT, only those whose name holds it. Prices are US dollars for a million tokens.
    """
    client = connect()
    request = pb.ListModelsRequest(caller=caller, all=everything, query=text)
    found = client.call(client.models.ListModels, request).models
    if as_json:
        print_json(found)
    elif found:
        print_table(["MODEL", "WINDOW", "INPUT", "OUTPUT", ""], map(_model_row, found))
    elif text:
        out(safe(f"No model{'' if everything else ' at hand'} is named like {text}. See `blitz models -a`."))
    else:
        out("No listed model has a key here. Add one with `blitz auth set`, or see `blitz models --all`.")
        hint("A model on a server of your own needs no listing: --model PROVIDER/MODEL.")


def _model_row(model: pb.Model) -> list[Cell]:
    priced = model.HasField("input_per_mtok")
    note: Cell = "" if model.available else ("no key", "dim")
    return [
        (model.name, "bold" if model.default else "plain"),
        f"{model.context_window:,}" if model.context_window else "?",
        f"${model.input_per_mtok:.2f}" if priced else "?",
        f"${model.output_per_mtok:.2f}" if priced else "?",
        ("default", "green") if model.default else note,
    ]


@click.group(epilog=examples("blitz auth set anthropic", "blitz auth import", "blitz auth list"))
def auth() -> None:
    """Store the keys of model providers, and of the search engines brave and tavily.

    They go in the OS keyring, or else in a file that only you can read. A key in your shell's
    environment wins over a stored one.
    """


@auth.command("set", epilog=examples("blitz auth set anthropic", "pass show openai | blitz auth set openai"))
@click.argument("provider")
@json_option
def set_(provider: str, as_json: bool) -> None:
    """Store a key, typed unseen or read from stdin."""
    if sys.stdin.isatty():
        secret = click.prompt(f"Key for {safe(provider)}", hide_input=True, err=True)
    else:
        secret = read_stdin(_MAX_KEY_BYTES, "stdin holds far more than a key. Pipe in the key alone.")
    client = connect()
    request = pb.SetKeyRequest(caller=this_caller(), provider=provider, secret=secret.strip())
    key = client.call(client.models.SetKey, request).key
    report(key, f"Stored the key for {key.provider} in the {key.source}.", as_json)


@auth.command("import", epilog=examples("blitz auth import"))
@json_option
def import_(as_json: bool) -> None:
    """Store the keys that are in this shell's environment."""
    client = connect()
    keys = client.call(client.models.ImportKeys, pb.ImportKeysRequest(caller=this_caller())).keys
    _print_keys(keys, as_json, "This shell has no provider's key, such as ANTHROPIC_API_KEY.")


@auth.command("list", epilog=examples("blitz auth list"))
@json_option
def list_(as_json: bool) -> None:
    """List the keys at hand, without showing them."""
    client = connect()
    keys = client.call(client.models.ListKeys, pb.ListKeysRequest(caller=this_caller())).keys
    _print_keys(keys, as_json, "No keys yet. Add one: blitz auth set PROVIDER")


@auth.command(epilog=examples("blitz auth rm openai"))
@click.argument("provider")
@json_option
def rm(provider: str, as_json: bool) -> None:
    """Remove a stored key."""
    client = connect()
    client.call(client.models.DeleteKey, pb.DeleteKeyRequest(provider=provider))
    report({"provider": provider}, f"Removed the key for {provider}.", as_json)


def _print_keys(keys: Sequence[pb.Key], as_json: bool, if_none: str) -> None:
    if as_json:
        print_json(keys)
    elif keys:
        print_table(
            ["PROVIDER", "FROM", "FINGERPRINT", "SENT TO"],
            (
                [key.provider, key.variable or key.source, key.fingerprint, key.base_url or "its own API"]
                for key in keys
            ),
        )
    else:
        out(if_none)
