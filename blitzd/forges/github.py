"""Pull requests on GitHub."""

from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import quote

from blitzd.forges.api import Api, ForgeError
from blitzd.forges.forge import Comment, Draft, FailedJob, PullRequest

# gh fills these in with the repository that takes pull requests, which for a fork is its upstream.
_REPOSITORY = "repos/{owner}/{repo}"
_FAILED = ("failure", "timed_out", "error")


@dataclass(frozen=True)
class GitHub:
    api: Api
    pushed_to: str
    """`owner/name` of the repository that has the branch. Empty if the remote's address does not say."""

    async def find(self, branch: str) -> PullRequest | None:
        found = await self.api.get(f"{_REPOSITORY}/pulls", state="open", head=await self._head(branch))
        return _request(found[0]) if found else None

    async def get(self, number: int) -> PullRequest:
        return _request(await self.api.get(f"{_REPOSITORY}/pulls/{number}"))

    async def create(self, draft: Draft) -> PullRequest:
        base = draft.base or (await self.api.get(_REPOSITORY))["default_branch"]
        fields = {"title": draft.title, "body": draft.body, "draft": draft.is_draft, "base": base}
        return _request(
            await self.api.send("POST", f"{_REPOSITORY}/pulls", head=await self._head(draft.branch), **fields)
        )

    async def update(self, number: int, title: str, body: str) -> PullRequest:
        return _request(await self.api.send("PATCH", f"{_REPOSITORY}/pulls/{number}", title=title, body=body))

    async def comments(self, number: int) -> list[Comment]:
        reviews = await self.api.all(f"{_REPOSITORY}/pulls/{number}/reviews")
        unsent = {review["id"] for review in reviews if review["state"] == "PENDING"}
        on_lines = await self.api.all(f"{_REPOSITORY}/pulls/{number}/comments")
        lists = {
            "review": [review for review in reviews if review["state"] in ("CHANGES_REQUESTED", "COMMENTED")],
            "line": [each for each in on_lines if each.get("pull_request_review_id") not in unsent],
            "comment": await self.api.all(f"{_REPOSITORY}/issues/{number}/comments"),
        }
        return [
            _comment(kind, each)
            for kind, found in lists.items()
            for each in found
            if each["body"] and each["user"]
        ]

    async def failed_jobs(self, request: PullRequest) -> list[FailedJob]:
        commit = f"{_REPOSITORY}/commits/{request.head}"
        runs = await self.api.all(f"{commit}/check-runs", "check_runs")
        statuses = await self.api.all(f"{commit}/status", "statuses")
        return [
            *(
                FailedJob(f"job {run['id']}", run["name"], partial(self._log, run))
                for run in runs
                if run["conclusion"] in _FAILED
            ),
            *(
                FailedJob(
                    f"status {each['id']}",
                    each["context"],
                    partial(self._log, {"output": {"summary": each["description"]}}),
                )
                for each in statuses
                if each["state"] in _FAILED
            ),
        ]

    async def may_write(self, author: str) -> bool:
        try:
            found = await self.api.get(f"{_REPOSITORY}/collaborators/{quote(author, safe='')}/permission")
        except ForgeError as error:
            # Only those who may push to the repository are told, so from a fork nobody counts.
            if error.may_pass or error.http_status == 401:
                raise
            return False
        # The role `maintain` is reported as write, and `triage` as read.
        return found["permission"] in ("admin", "write")

    async def _head(self, branch: str) -> str:
        owner = self.pushed_to.partition("/")[0] or (await self.api.get(_REPOSITORY))["owner"]["login"]
        return f"{owner}:{branch}"

    async def _log(self, run: Any) -> str:
        """The log of an Actions job, whose id is its check run's. Other services give only a summary."""
        if (run.get("app") or {}).get("slug") == "github-actions":
            try:
                return await self.api.text(f"{_REPOSITORY}/actions/jobs/{run['id']}/logs")
            except ForgeError as error:
                if error.may_pass:
                    raise
        return "\n".join(filter(None, map((run.get("output") or {}).get, ("title", "summary", "text"))))


def _request(found: Any) -> PullRequest:
    state: Any = "merged" if found.get("merged_at") else found["state"]
    return PullRequest(
        found["number"], found["html_url"], found["title"], found["body"] or "", state, found["head"]["sha"]
    )


def _comment(kind: str, found: Any) -> Comment:
    place = ":".join(
        map(str, filter(None, [found.get("path"), found.get("line") or found.get("original_line")]))
    )
    return Comment(
        f"{kind} {found['id']}", found["user"]["login"], found["user"]["login"], found["body"], place
    )
