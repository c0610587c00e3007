"""A forge on this machine, with the parts of GitHub's and GitLab's REST APIs that Blitz uses."""

import subprocess
import time
from itertools import count

from aiohttp import web

TOKEN = "ghp_" + "t0ken" * 8
_PAGE = 2


class Forge:
    """One repository, whose git side is a bare folder."""

    def __init__(self, repository):
        self.repository = repository
        self.requests = []
        """The pull requests."""
        self.comments, self.jobs = [], []
        self.writers = {"writer"}
        self.limited_until = 0
        self.too_early = 0
        """Calls that came while the rate limit held, other than the one that met it."""
        self._limits = []
        self._ids = count(100)
        self.app = web.Application(middlewares=[self._guard])
        self.app.add_routes(self.routes())

    def comment(self, author, text, kind="comment", **more):
        self.comments.append({"id": next(self._ids), "kind": kind, "author": author, "body": text, **more})

    def fail_job(self, name, log):
        self.jobs.append(
            {"id": next(self._ids), "name": name, "log": log, "sha": self.head(self.requests[0])}
        )

    def limit_next_call(self, kind):
        self._limits.append(kind)

    def head(self, request):
        command = ["git", "-C", self.repository, "rev-parse", "--verify", "-q", request["branch"]]
        return subprocess.run(command, text=True, capture_output=True).stdout.strip()

    def _open(self, branch, base, title, body):
        request = {"branch": branch, "base": base, "title": title, "body": body, "state": "open"}
        if not self.head(request) or any(each["branch"] == branch for each in self.requests):
            raise web.HTTPUnprocessableEntity(text='{"message": "Validation Failed"}')
        self.requests.append(request | {"number": len(self.requests) + 1})
        return self.requests[-1]

    def _named(self, call):
        return self.requests[int(call.match_info["number"]) - 1]

    def _paged(self, call, items, key=None):
        """A server may give fewer than `per_page`."""
        page = int(call.query.get("page", 1))
        part, headers = items[(page - 1) * _PAGE : page * _PAGE], {}
        if len(items) > page * _PAGE:
            headers["Link"] = f'<{call.url.update_query(page=page + 1)}>; rel="next"'
        return web.json_response({"total_count": len(items), key: part} if key else part, headers=headers)

    @web.middleware
    async def _guard(self, call, handler):
        if TOKEN not in call.headers.get("Authorization", "") + call.headers.get("Private-Token", ""):
            return web.json_response({"message": "Bad credentials"}, status=401)
        self.too_early += time.time() < self.limited_until
        if not self._limits:
            return await handler(call)
        self.limited_until = int(time.time()) + 1
        if self._limits.pop(0) == "primary":
            headers = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(self.limited_until)}
            return web.json_response({"message": "API rate limit exceeded"}, status=403, headers=headers)
        return web.json_response({"message": "Slow down"}, status=429, headers={"Retry-After": "1"})


class GitHub(Forge):
    def routes(self):
        top = "/repos/team/shop"
        return [
            web.get(top, self._repository),
            web.get(f"{top}/pulls", self._list),
            web.post(f"{top}/pulls", self._create),
            web.route("*", top + "/pulls/{number}", self._one),
            web.get(top + "/{kind:pulls|issues}/{number}/{what:comments|reviews}", self._comments),
            web.get(top + "/commits/{sha}/check-runs", self._check_runs),
            web.get(top + "/commits/{sha}/status", self._statuses),
            web.get(top + "/actions/jobs/{job}/logs", self._to_log),
            web.get("/logs/{job}", self._log),
            web.get(top + "/collaborators/{user}/permission", self._permission),
        ]

    def _shown(self, request):
        return {
            **{key: request[key] for key in ("number", "title", "body")},
            "html_url": f"https://github.com/team/shop/pull/{request['number']}",
            "state": "open" if request["state"] == "open" else "closed",
            "merged_at": "2026-01-01T00:00:00Z" if request["state"] == "merged" else None,
            "head": {"sha": self.head(request)},
        }

    async def _repository(self, call):
        return web.json_response({"default_branch": "trunk", "owner": {"login": "team"}})

    async def _list(self, call):
        return self._paged(
            call,
            [
                self._shown(each)
                for each in self.requests
                if f"team:{each['branch']}" == call.query["head"] and each["state"] == "open"
            ],
        )

    async def _create(self, call):
        asked = await call.json()
        request = self._open(
            asked["head"].removeprefix("team:"), asked["base"], asked["title"], asked["body"]
        )
        return web.json_response(self._shown(request), status=201)

    async def _one(self, call):
        self._named(call).update(await call.json() if call.method == "PATCH" else {})
        return web.json_response(self._shown(self._named(call)))

    async def _comments(self, call):
        kind = {"issuescomments": "comment", "pullscomments": "line", "pullsreviews": "review"}
        wanted = kind[call.match_info["kind"] + call.match_info["what"]]
        found = [each for each in self.comments if each["kind"] == wanted]
        return self._paged(
            call,
            [{"user": {"login": each["author"]}, "state": "CHANGES_REQUESTED", **each} for each in found],
        )

    async def _check_runs(self, call):
        passed = [{"id": number, "name": "lint", "conclusion": "success"} for number in range(_PAGE)]
        failed = [
            {"id": job["id"], "name": job["name"], "conclusion": "failure", "app": {"slug": "github-actions"}}
            for job in self.jobs
            if job["sha"] == call.match_info["sha"]
        ]
        return self._paged(call, passed + failed, "check_runs")

    async def _statuses(self, call):
        return self._paged(call, [], "statuses")

    async def _to_log(self, call):
        raise web.HTTPFound(f"https://api.github.com/logs/{call.match_info['job']}")

    async def _log(self, call):
        return web.Response(
            text=next(job["log"] for job in self.jobs if job["id"] == int(call.match_info["job"]))
        )

    async def _permission(self, call):
        return web.json_response(
            {"permission": "write" if call.match_info["user"] in self.writers else "read"}
        )


class GitLab(Forge):
    def routes(self):
        top = "/api/v4/projects/{project}"
        return [
            web.get(top, self._project),
            web.get(f"{top}/merge_requests", self._list),
            web.post(f"{top}/merge_requests", self._create),
            web.route("*", top + "/merge_requests/{number}", self._one),
            web.get(top + "/merge_requests/{number}/notes", self._notes),
            web.get(top + "/pipelines/{sha}/jobs", self._jobs),
            web.get(top + "/pipelines/{sha}/bridges", self._bridges),
            web.get(top + "/jobs/{job}/trace", self._trace),
            web.get(top + "/members/all/{user}", self._member),
        ]

    def _shown(self, request):
        head = self.head(request)
        return {
            "iid": request["number"],
            "title": request["title"],
            "description": request["body"],
            "web_url": f"https://gitlab.example/team/shop/-/merge_requests/{request['number']}",
            "state": "opened" if request["state"] == "open" else request["state"],
            "project_id": 1,
            "source_project_id": 1,
            "sha": head,
            "head_pipeline": {"id": head, "sha": head},
        }

    async def _project(self, call):
        assert call.match_info["project"] == "team/shop"
        return web.json_response({"default_branch": "trunk"})

    async def _list(self, call):
        return self._paged(
            call,
            [self._shown(each) for each in self.requests if each["branch"] == call.query["source_branch"]],
        )

    async def _create(self, call):
        asked = await call.json()
        request = self._open(
            asked["source_branch"], asked["target_branch"], asked["title"], asked["description"]
        )
        return web.json_response(self._shown(request), status=201)

    async def _one(self, call):
        if call.method == "PUT":
            asked = await call.json()
            self._named(call).update(title=asked["title"], body=asked["description"])
        return web.json_response(self._shown(self._named(call)))

    async def _notes(self, call):
        notes = [
            {
                **each,
                "system": False,
                "author": {"id": int(each["author"] in self.writers), "username": each["author"]},
                "position": {"new_path": each.get("path"), "new_line": each.get("line")},
            }
            for each in self.comments
        ]
        return self._paged(call, notes)

    async def _jobs(self, call):
        return self._paged(
            call,
            [job | {"allow_failure": False} for job in self.jobs if job["sha"] == call.match_info["sha"]],
        )

    async def _bridges(self, call):
        return self._paged(call, [])

    async def _trace(self, call):
        return web.Response(
            text=next(job["log"] for job in self.jobs if job["id"] == int(call.match_info["job"]))
        )

    async def _member(self, call):
        if call.match_info["user"] != "1":
            raise web.HTTPNotFound(text='{"message": "404 Not found"}')
        return web.json_response({"access_level": 30})
