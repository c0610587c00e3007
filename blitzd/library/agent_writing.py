"""Creating and changing agent files. A file that would not load is never written."""

import os
from collections.abc import Mapping
from pathlib import Path

from blitz.errors import BlitzError, ConflictError, NotFoundError, UsageError
from blitz.text import one_line
from blitz.v1.agent_service_pb2 import AgentDraft
from blitzd.fs.files import digest, write_atomically
from blitzd.library.agents.amending import Value, amended, changes_of
from blitzd.library.agents.grants import grants_of
from blitzd.library.agents.parsing import parse_agent
from blitzd.library.catalogue import AgentFile, Catalogue
from blitzd.library.discovery import (
    BUILT_INS,
    links_to_other_data,
    only_built_ins,
    project_folder,
    reserved_names,
    user_folder,
)
from blitzd.library.front_matter import MAX_BYTES, NAME_RULE, decode, is_name, read_bytes


def new_agent_path(catalogue: Catalogue, name: str, *, project: bool) -> Path:
    """The path for a new agent of this name. Raises an error if it would replace or hide another agent."""
    if not is_name(name):
        raise UsageError(f"bad name {one_line(name, 70)!r}: {NAME_RULE}.")
    if only_built_ins(catalogue.caller):
        raise UsageError("BLITZ_NO_AGENTS is set, so a new agent would not load. Unset it.")
    if name in reserved_names():
        raise UsageError(f"{name} is a built-in agent. Choose another name.")
    folder = project_folder(catalogue.caller) if project else user_folder(catalogue.home)
    path = folder.path / f"{name}.md"
    if name in catalogue.files or os.path.lexists(path):
        raise _taken(catalogue.files[name].path if name in catalogue.files else path)
    return path


def create(path: Path, draft: AgentDraft) -> None:
    fields = {
        "description": draft.description or None,
        "tools": draft.tools,
        "model": draft.model or None,
        "permission_mode": draft.permission_mode or None,
        "max_turns": str(draft.max_turns) if draft.HasField("max_turns") else None,
    }
    keys = changes_of(list(fields.items())) | changes_of([(each.key, each.value) for each in draft.keys])
    prompt = (draft.instructions or draft.description).strip()
    ending = "" if "{agency_instructions}" in prompt else "\n\n{agency_instructions}"
    content = amended(b"", str(path), keys, prompt + ending)
    parse_agent(decode(content, str(path)), path, foreign=False)
    _write_new(path, content)


def adopt(catalogue: Catalogue, name: str, *, project: bool) -> None:
    """Check a file that a model wrote in the project. Unless `project`, move it to the user's folder."""
    file = catalogue.files.get(name)
    if file is None or file.folder.path != project_folder(catalogue.caller).path:
        raise NotFoundError(f"no agent {one_line(name, 80)} was written in .agents/agents. Try again.")
    catalogue.require(name)
    content = read_bytes(file.path)
    agent = parse_agent(decode(content, str(file.path)), file.path, foreign=False)
    target = user_folder(catalogue.home).path / file.path.name
    # The user's folder needs no trust, so a move would grant what nobody has reviewed.
    if not project and not grants_of(agent) and target != file.path:
        _write_new(target, content)
        file.path.unlink()


def editable(catalogue: Catalogue, name: str) -> tuple[AgentFile, bytes]:
    """The agent's file and its content, even if that does not load."""
    wanted = name.strip().lower()
    by_stem = (file for file in catalogue.files.values() if file.path.stem.lower() == wanted)
    file = catalogue.files.get(wanted) or next(by_stem, None) or catalogue.files[catalogue.require(name).name]
    if file.folder.path == BUILT_INS:
        raise UsageError(f"{wanted} is built in. To start your own from it: blitz agent show {wanted} --text")
    if file.folder.project and links_to_other_data(file.path, catalogue.caller.workspace):
        raise UsageError(f"{file.path} links out of the workspace, to no Markdown file. Remove the link.")
    content = read_bytes(file.path)
    if len(content) > MAX_BYTES:
        raise UsageError(f"{file.path} is over the limit of 1 MiB. Open it directly, and shorten it.")
    return file, content


def refuse_plugin_file(file: AgentFile) -> None:
    if file.folder.plugin:
        raise UsageError(
            f"{file.path.name} belongs to the plugin {file.folder.plugin}, so an update would undo an edit. "
            "Change it in the plugin's source, and install that again."
        )


def update(catalogue: Catalogue, name: str, content: bytes, seen: str) -> str:
    """Replace the agent's file if its digest is still `seen`. Returns the agent's name, which may be new."""
    file, before = editable(catalogue, name)
    refuse_plugin_file(file)
    if digest(before) != seen:
        raise ConflictError(f"{file.path} has changed since you opened it. Edit it again.")
    agent = parse_agent(decode(content, str(file.path)), file.path, foreign=file.folder.foreign)
    if catalogue.files.get(agent.name, file) != file:
        raise UsageError(f"another agent is named {agent.name}. Choose another name.")
    try:
        write_atomically(file.path, content)
    except OSError as error:
        raise BlitzError(f"can't write {file.path}: {error.strerror}.") from error
    return agent.name


def amend(
    catalogue: Catalogue, name: str, changes: Mapping[str, Value], instructions: str | None, seen: str | None
) -> tuple[str, str]:
    """Returns the agent's name and its file's new digest."""
    file, before = editable(catalogue, name)
    content = amended(before, str(file.path), changes, instructions)
    return update(catalogue, name, content, digest(before) if seen is None else seen), digest(content)


def _write_new(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(content)
    except OSError as error:
        if os.path.lexists(path):
            raise _taken(path) from error
        raise BlitzError(f"can't write {path}: {error.strerror}.") from error


def _taken(path: Path) -> ConflictError:
    return ConflictError(f"{path} already exists. Choose another name, or use `blitz agent edit`.")
