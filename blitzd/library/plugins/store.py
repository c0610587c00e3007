"""Changing which plugins are installed and enabled. Every method blocks."""

import secrets
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from blitz.errors import BlitzError, ConflictError, NotFoundError
from blitz.paths import Home
from blitz.text import one_line
from blitz.v1 import plugin_service_pb2 as pb
from blitzd.fs.files import write_atomically
from blitzd.library.installed_plugins import (
    DamagedError,
    Record,
    copies_folder,
    installed_names,
    read_record,
    record_path,
)
from blitzd.library.plugins.survey import survey


@contextmanager
def os_errors_explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = error.filename or "the plugins' folder"
        raise BlitzError(f"can't use {where}: {error.strerror}. No plugin was changed.") from error


class PluginStore:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._lock = threading.Lock()
        self._reserved: set[str] = set()

    def reserve(self) -> Path:
        """An empty folder for a new copy. `release` removes it, unless a record names it by then."""
        with self._lock:
            folder = copies_folder(self._home) / secrets.token_hex(4)
            folder.mkdir(parents=True)
            self._reserved.add(folder.name)
            return folder

    def release(self, folder: Path) -> None:
        with self._lock:
            self._reserved.discard(folder.name)
            self._sweep()

    def add(self, name: str, record: Record) -> pb.InstallPluginResponse:
        """Install or update a plugin. If it can run code, it is left disabled unless nothing changed."""
        with self._lock:
            shown, old = survey(self._home, name, record), None
            with suppress(DamagedError):
                old = read_record(self._home, name)
            if old:
                record.previous = old.current
                if old.source != record.source:
                    shown.warnings.append(f"It replaces the plugin {name} from {old.source}.")
            approved = not shown.grants or (old is not None and old.fingerprint == record.fingerprint)
            shown.enabled = record.enabled = approved and (old is None or old.enabled)
            self._write(name, record)
            return pb.InstallPluginResponse(plugin=shown, updated=old is not None)

    def show(self, name: str) -> pb.Plugin:
        return survey(self._home, *self.record(name))

    def record(self, name: str) -> tuple[str, Record]:
        name = self._require(name)
        return name, read_record(self._home, name)

    def list(self) -> pb.ListPluginsResponse:
        response = pb.ListPluginsResponse()
        with self._lock:
            for name in installed_names(self._home):
                try:
                    with os_errors_explained():
                        response.plugins.append(self.show(name))
                except BlitzError as error:
                    response.warnings.append(str(error))
        return response

    def enable(self, name: str, digest: str) -> pb.Plugin:
        with self._lock:
            shown = self.show(name)
            if shown.grants and digest != shown.digest:
                raise ConflictError(
                    f"{shown.name} is not as it was shown. Review it again: blitz plugins enable {shown.name}"
                )
            return self._switch(shown, enabled=True)

    def disable(self, name: str) -> pb.Plugin:
        with self._lock:
            return self._switch(self.show(name), enabled=False)

    def remove(self, name: str) -> str:
        with self._lock:
            name = self._require(name)
            record_path(self._home, name).unlink()
            self._sweep()
            return name

    def _switch(self, shown: pb.Plugin, *, enabled: bool) -> pb.Plugin:
        record = read_record(self._home, shown.name)
        shown.enabled = record.enabled = enabled
        self._write(shown.name, record)
        return shown

    def _write(self, name: str, record: Record) -> None:
        write_atomically(record_path(self._home, name), record.model_dump_json(indent=2).encode())

    def _require(self, typed: str) -> str:
        if (name := typed.strip().lower()) not in installed_names(self._home):
            raise NotFoundError(f"no plugin {one_line(typed, 70)}. See `blitz plugins list`.")
        return name

    def _sweep(self) -> None:
        """Remove the copies that no record names, such as one that a crash left half made."""
        copies, needed = copies_folder(self._home), set(self._reserved)
        for name in installed_names(self._home):
            try:
                record = read_record(self._home, name)
                needed |= {record.current, record.previous}
            except DamagedError:
                needed |= {path.parent.name for path in copies.glob("*/*") if path.name == name}
        for folder in copies.glob("*"):
            if folder.name not in needed:
                shutil.rmtree(folder, ignore_errors=True)
