"""Plans for the files that runs have published."""

from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from blitz.text import sendable
from blitz.v1 import artifact_service_pb2 as pb
from blitz.v1.types_pb2 import Run
from blitzctl.downloads import Download, destination, new_file
from blitzctl.sdk.plans import Folder, Origin, Plan, as_path, call, read
from blitzctl.sdk.runs import id_of


def list_artifacts(self: Origin, run: Run | str | None = None) -> Plan[list[pb.Artifact]]:
    """Oldest first: those of a run and its tasks, or else of every workspace."""
    found: list[pb.Artifact] = []
    request = pb.ListArtifactsRequest(run=None if run is None else id_of(run))
    yield from read(self.stubs.artifacts.ListArtifacts, request, lambda part: found.extend(part.artifacts))
    return found


def read_artifact(self: Origin, artifact: pb.Artifact | str) -> Plan[bytes]:
    """Its whole content."""
    content = BytesIO()
    yield from _download(self, (yield from _first_part(self, artifact)), content)
    return content.getvalue()


def save_artifact(
    self: Origin, artifact: pb.Artifact | str, to: Folder = ".", *, overwrite: bool = False
) -> Plan[Path]:
    """Write it to a file, or under its own name into a folder. `to` is relative to the client's folder."""
    first = yield from _first_part(self, artifact)
    path = destination(first.artifact, (self.directory or Path()) / as_path(to))
    with new_file(path, overwrite=overwrite, remedy="Name another file, or pass overwrite=True.") as file:
        yield from _download(self, first, file)
    return path


def delete_artifact(self: Origin, artifact: pb.Artifact | str) -> Plan[pb.Artifact]:
    """For good."""
    request = pb.DeleteArtifactsRequest(ids=[_id(artifact)])
    return (yield from call(self.stubs.artifacts.DeleteArtifacts, request)).artifacts[0]


def _id(artifact: pb.Artifact | str) -> str:
    return sendable(artifact) if isinstance(artifact, str) else artifact.id


def _first_part(origin: Origin, artifact: pb.Artifact | str) -> Plan[pb.GetArtifactResponse]:
    return call(origin.stubs.artifacts.GetArtifact, pb.GetArtifactRequest(id=_id(artifact)))


def _download(origin: Origin, first: pb.GetArtifactResponse, target: BinaryIO) -> Plan[None]:
    download = Download(first, target)
    while download.rest:
        download.take((yield from call(origin.stubs.artifacts.GetArtifact, download.rest)))
