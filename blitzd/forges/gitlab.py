"""Merge requests on GitLab."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal
from urllib.parse import quote

from blitzd.forges.api import Api, ForgeError
from blitzd.forges.forge import Comment, Draft, FailedJob, PullRequest

_DEVELOPER = 30
"""The lowest access level that may push."""
_ENDS: dict[str, Literal["merged", "closed"]] = {"merged": "merged", "closed": "closed"}


@dataclass(frozen=True)
class GitLab:
    api: Api
    pushed_to: str
    """The full path of the project that has the branch. Empty if the remote's address does not say."""

    @property
    def _project(self) -> str:
        return f"projects/{quote(self.pushed_to, safe='') or ':fullpath'}"

    async def find(self, branch: str) -> PullRequest | None:
        found = await self.api.all(f"{self._project}/merge_requests", state="opened", source_branch=branch)
        # A fork's branch may have the same name.
        return next(
            (_request(each) for each in found if each["source_project_id"] == each["project_id"]), None
        )

    async def get(self, number: int) -> PullRequest:
        return _request(await self.api.get(f"{self._project}/merge_requests/{number}"))

    async def create(self, draft: Draft) -> PullRequest:
        fields = {
            "source_branch": draft.branch,
            "target_branch": draft.base or (await self.api.get(self._project))["default_branch"],
            "title": f"Draft: {draft.title}" if draft.is_draft else draft.title,
            "description": draft.body,
        }
        return _request(await self.api.send("POST", f"{self._project}/merge_requests", **fields))

    async def update(self, number: int, title: str, body: str) -> PullRequest:
        return _request(
            await self.api.send(
                "PUT", f"{self._project}/merge_requests/{number}", title=title, description=body
            )
        )

    async def comments(self, number: int) -> list[Comment]:
        notes = await self.api.all(f"{self._project}/merge_requests/{number}/notes", sort="asc")
        # An internal note must not end up in a commit that others can read.
        return [
            _comment(note)
            for note in notes
            if not (note["system"] or note.get("internal") or note.get("resolved"))
        ]

    async def failed_jobs(self, request: PullRequest) -> list[FailedJob]:
        pipeline = (await self.api.get(f"{self._project}/merge_requests/{request.number}")).get(
            "head_pipeline"
        )
        # A pipeline for merged results runs on a commit of GitLab's own.
        if not pipeline or not (
            pipeline["sha"] == request.head or pipeline.get("ref", "").endswith("/merge")
        ):
            return []
        bridges = await self.api.all(f"{self._project}/pipelines/{pipeline['id']}/bridges")
        children = [child for each in bridges if (child := each.get("downstream_pipeline"))]
        jobs = [
            job
            for each in (
                pipeline,
                *(child for child in children if child.get("project_id") == pipeline.get("project_id")),
            )
            for job in await self.api.all(f"{self._project}/pipelines/{each['id']}/jobs", scope="failed")
        ]
        return [
            FailedJob(
                f"job {job['id']}",
                job["name"],
                partial(self.api.text, f"{self._project}/jobs/{job['id']}/trace"),
            )
            for job in jobs
            if not job["allow_failure"]
        ]

    async def may_write(self, author: str) -> bool:
        try:
            return bool(
                (await self.api.get(f"{self._project}/members/all/{author}"))["access_level"] >= _DEVELOPER
            )
        except ForgeError as error:
            if error.http_status != 404:
                raise
            return False


def _request(found: Any) -> PullRequest:
    state: Literal["open", "merged", "closed"] = _ENDS.get(found["state"], "open")
    return PullRequest(
        found["iid"], found["web_url"], found["title"], found["description"] or "", state, found["sha"] or ""
    )


def _comment(note: Any) -> Comment:
    position = note.get("position") or {}
    place = ":".join(map(str, filter(None, [position.get("new_path"), position.get("new_line")])))
    return Comment(
        f"note {note['id']}", str(int(note["author"]["id"])), note["author"]["username"], note["body"], place
    )
