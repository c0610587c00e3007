"""The `blitz` and `blitzctl` programs."""

import gc
import os
import signal
import sys
from importlib import import_module
from pathlib import Path
from typing import NoReturn

import click
from click.shell_completion import CompletionItem

from blitz import __version__
from blitz.errors import BlitzError, UsageError
from blitz.text import sendable
from blitzctl.render.text import print_error

# Section of the help -> command -> "module:function" in blitzctl.commands, which is imported only to run.
SECTIONS = {
    "Get started": {
        "demo": "demo:demo",
        "doctor": "doctor:doctor",
        "auth": "models:auth",
        "models": "models:models",
        "config": "config:config",
        "completion": "help:completion",
        "help": "help:help_",
    },
    "Hand off work": {
        "run": "prompt:run",
        "batch": "batch:batch",
        "workers": "workers:workers",
    },
    "Watch and steer": {
        "agents": "runs:agents",
        "show": "runs:show",
        "logs": "logs:logs",
        "attach": "logs:attach",
        "wait": "runs:wait",
        "send": "prompt:send",
        "stop": "runs:stop",
        "resume": "prompt:resume",
        "tasks": "tasks:tasks",
        "forward": "forward:forward",
        "ui": "ui:ui",
        "acp": "acp:acp",
    },
    "Answer requests": {
        "inbox": "requests:inbox",
        "approve": "requests:approve",
        "deny": "requests:deny",
        "answer": "requests:answer",
    },
    "Take or undo the results": {
        "worktrees": "worktrees:worktrees",
        "land": "land:land",
        "artifacts": "artifacts:artifacts",
        "undo": "undo:undo",
        "rewind": "rewind:rewind",
    },
    "Set up agents": {
        "context": "context:context",
        "permissions": "permissions:permissions",
        "trust": "permissions:trust",
        "agent": "agent:agent",
        "skills": "skills:skills",
        "tools": "tools:tools",
        "mcp": "mcp:mcp",
        "plugins": "plugins:plugins",
        "memory": "memory:memory",
    },
    "Look after Blitz": {
        "sessions": "sessions:sessions",
        "search": "search:search",
        "cost": "cost:cost",
        "status": "daemon:overview",
        "daemon": "daemon:daemon",
    },
}
_COMMANDS = {name: location for section in SECTIONS.values() for name, location in section.items()}
ALIASES = {"runs": "agents"}
# Words that people take for commands. As prompts they would cost money, or do harm.
_GUESSES = {
    **dict.fromkeys(["list", "ls", "ps", "jobs"], "agents"),
    **dict.fromkeys(["login", "logout"], "auth"),
    **dict.fromkeys(["start", "restart"], "daemon start"),
    **dict.fromkeys(["kill", "cancel"], "stop"),
    "diff": "worktrees diff",
    "merge": "worktrees merge",
    "continue": "--continue",
    "version": "--version",
}
_OWN_FLAGS = ("-h", "--help", "--version")

_EXIT_CODES = (
    "Exit codes: 0 done, 1 failed, 2 usage or bad settings, 3 limited, 4 needs a person, 130 stopped."
)


class Commands(click.Group):
    """`blitzctl`: the subcommands, and alone the status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if location := _COMMANDS.get(ALIASES.get(cmd_name, cmd_name)):
            module, _, name = location.partition(":")
            command: click.Command = getattr(import_module(f"blitzctl.commands.{module}"), name)
            return command
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for title, names in SECTIONS.items():
            commands = ((name, self.get_command(ctx, name)) for name in names)
            with formatter.section(title):
                formatter.write_dl(
                    [
                        (name.ljust(width), command.get_short_help_str(limit=200))
                        for name, command in commands
                        if command and not command.hidden
                    ]
                )

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        named = args and (args[0] in _COMMANDS or args[0] in ALIASES or args[0] in _OWN_FLAGS)
        if not named and (args or not ctx.resilient_parsing):
            args = self.with_command(ctx, args)
        return super().parse_args(ctx, args)

    def with_command(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Put the implied command in front of arguments that name none."""
        if args and not args[0].startswith("-") and not ctx.resilient_parsing:
            _refuse_typo(args[0], ctx)
            return args
        if set(args) - {"--json"} and not ctx.resilient_parsing:
            raise UsageError("blitzctl takes a command first. For a prompt, use `blitz`.")
        return ["status", *args]


class CommandsOrPrompt(Commands):
    """`blitz`: the subcommands, or else a prompt."""

    def with_command(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" not in args and not ctx.resilient_parsing:
            first = args[:1] if args and not args[0].startswith("-") else self._words(ctx, args)
            if first and " " not in first[0]:
                how = f"blitz -- {first[0]}" if args == first else "put -- before it."
                otherwise = "" if first[0] in _COMMANDS else f" To send it as a prompt: {how}"
                _refuse_typo(first[0], ctx, otherwise)
        return ["run", *args]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.format_commands(ctx, formatter)
        flags = [p for p in (*self._run(ctx).params, *self.get_params(ctx)) if isinstance(p, click.Option)]
        with formatter.section("Options of a prompt"):
            formatter.write_dl([record for flag in flags if (record := flag.get_help_record(ctx))])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        if incomplete.startswith("-"):
            return self._run(ctx).shell_complete(ctx, incomplete)
        return super().shell_complete(ctx, incomplete)

    def _run(self, ctx: click.Context) -> click.Command:
        command = self.get_command(ctx, "run")
        assert command
        return command

    def _words(self, ctx: click.Context, args: list[str]) -> list[str]:
        parsed = self._run(ctx).make_context("run", list(args), resilient_parsing=True)
        return list(parsed.params.get("words") or ())


def _refuse_typo(word: str, ctx: click.Context, otherwise: str = "") -> None:
    from difflib import get_close_matches

    near = get_close_matches(word.lower(), [*_COMMANDS, *ALIASES], n=1, cutoff=0.75)
    if meant := _GUESSES.get(word.lower()) or next(iter(near), None):
        fault = "flags go after the command" if meant == word else f"no command {word}"
        raise UsageError(f"{fault}. Did you mean `{ctx.info_name} {meant}`?{otherwise}")


def blitz() -> NoReturn:
    _main(
        CommandsOrPrompt(
            "blitz",
            help="A coding agent that lives in a service. Hand it work, walk away, and come back from any "
            "terminal.\n\nWith no arguments it opens the chat. A PROMPT of - is read from stdin.",
            subcommand_metavar="[PROMPT] | COMMAND [ARGS]...",
            epilog="\b\nExamples:\n"
            "  blitz demo\n"
            '  blitz "why does @src/cart.py round down?"\n'
            '  blitz --bg --land --check "pytest -q" "fix the failing test"\n'
            "  blitz agents\n"
            '  git diff | blitz "review this" -\n'
            f"\n{_EXIT_CODES}",
        )
    )


def blitzctl() -> NoReturn:
    _main(
        Commands(
            "blitzctl",
            help="Control the Blitz daemon and its runs. With no command it prints the status.",
            epilog=f"\b\nExamples:\n  blitzctl agents\n  blitzctl stop run-3\n\n{_EXIT_CODES}",
        )
    )


def _main(program: Commands) -> NoReturn:
    # Starting up makes tens of thousands of objects that stay, and searching them for garbage finds none.
    gc.set_threshold(100_000)
    click.version_option(__version__, message="%(prog)s %(version)s")(program)
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        # Python has None for a stream that was closed before it started.
        stream = getattr(sys, name) or Path(os.devnull).open(mode)  # noqa: SIM115
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
        setattr(sys, name, stream)
    try:
        code = program.main(
            [sendable(argument) for argument in sys.argv[1:]],
            program.name,
            standalone_mode=False,
            help_option_names=["-h", "--help"],
            max_content_width=110,
        )
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        code = error.exit_code
    except click.ClickException as error:
        where = error.ctx.command_path if isinstance(error, click.UsageError) and error.ctx else program.name
        said = error.format_message().rstrip()
        print_error(f"{said}{'' if said.endswith(('.', '?', ')')) else '.'} See `{where} --help`.")
        code = error.exit_code
    except BlitzError as error:
        print_error(str(error))
        code = error.exit_code
    except click.Abort:
        code = 128 + signal.SIGINT
    except OSError as error:
        cause = error.strerror or str(error)
        print_error(f"{os.fsdecode(error.filename)}: {cause}." if error.filename else f"{cause}.")
        code = 1
    # Otherwise Python would spend time collecting every module at exit.
    gc.freeze()
    sys.exit(code or 0)
