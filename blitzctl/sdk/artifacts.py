"""The files that runs have published."""

from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from blitz.v1 import artifact_service_pb2 as pb
from blitz.v1.types_pb2 import Run
from blitzctl.connection.downloads import Download, destination, new_file
from blitzctl.sdk.base import Folder, Methods, id_of


class ArtifactMethods(Methods):
    async def list_artifacts(self, run: Run | str | None = None) -> list[pb.Artifact]:
        """The artifacts of a run and its tasks, or else of every workspace, oldest first."""
        request = pb.ListArtifactsRequest(run=None if run is None else id_of(run))
        parts = self.api.stream(self.api.artifacts.ListArtifacts, request)
        return [artifact async for part in parts for artifact in part.artifacts]

    async def read_artifact(self, artifact: pb.Artifact | str) -> bytes:
        """The artifact's whole content."""
        content = BytesIO()
        await self._download(await self._first_part(artifact), content)
        return content.getvalue()

    async def save_artifact(
        self, artifact: pb.Artifact | str, to: Folder = ".", *, overwrite: bool = False
    ) -> Path:
        """Save to a file, or by its own name into a folder. `to` is relative to the client's directory."""
        first = await self._first_part(artifact)
        path = destination(first.artifact, self._path(to))
        with new_file(path, overwrite=overwrite, remedy="Name another file, or pass overwrite=True.") as file:
            await self._download(first, file)
        return path

    async def delete_artifact(self, artifact: pb.Artifact | str) -> pb.Artifact:
        """Delete an artifact for good, and return its record."""
        request = pb.DeleteArtifactsRequest(ids=[id_of(artifact)])
        return (await self._call(self.api.artifacts.DeleteArtifacts, request)).artifacts[0]

    async def _first_part(self, artifact: pb.Artifact | str) -> pb.GetArtifactResponse:
        return await self._call(self.api.artifacts.GetArtifact, pb.GetArtifactRequest(id=id_of(artifact)))

    async def _download(self, first: pb.GetArtifactResponse, target: BinaryIO) -> None:
        download = Download(first, target)
        while download.rest:
            download.take(await self._call(self.api.artifacts.GetArtifact, download.rest))
