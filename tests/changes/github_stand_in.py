"""GitHub's API on loopback, over a real bare repository. Every exchange is checked against the API description."""

import base64
import json
import subprocess
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import jwt

from tests.changes import github_api
from tests.changes.world import git

TOKEN = "dummy-token"
FINE_GRAINED = "github_pat_dummy"
ACTIONS = 15368  # The id of the App that runs workflows.
PAGE = 2  # Small, so that every list is paged.
NOT_FOUND = 404, {"message": "Not Found"}


class Run(NamedTuple):
    commit: str
    name: str
    conclusion: str | None
    app: int = ACTIONS
    workflow: int = 1


class App(NamedTuple):
    slug: str
    public_key: object = None
    private: bool = False


class StandIn:
    def __init__(self, bare):
        self.bare = bare
        self.logins = {TOKEN: "olga-gh", FINE_GRAINED: "olga-gh"}  # by token
        self.apps = {ACTIONS: App("github-actions")}
        self.pulls = {}  # number: (branch, base)
        self.opened = {}  # number: (by whom, title)
        self.merged = {}  # number: by whom
        self.drafts = set()
        self.undecided = 0  # How often `mergeable` is still null.
        self.statuses = []  # (commit, context, state, login, description), oldest first
        self.runs = []  # Each in a check suite of its own, oldest first.
        self.pushes = []  # (branch, kind, commit, login), oldest first
        self.rules = {}  # branch: the checks that a ruleset requires
        self.classic = {}  # branch: the checks that its protection requires
        self.rules_denied = None
        self.limits = []  # The headers of the 403s to answer with first.
        self.faults = []
        self.traffic = Counter()  # of "connections" and "requests"
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.stand_in = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def post(self, commit, context, state, login="olga-gh", description=""):
        self.statuses.append((commit, context, state, login, description))

    def status(self, commit, context):
        """Its state, and who posted it."""
        return next((each[2:4] for each in reversed(self.statuses) if each[:2] == (commit, context)), (None, None))

    def _user(self, login):
        app = next((id for id, app in self.apps.items() if login == f"{app.slug}[bot]"), None)
        picture = f"https://avatars.example.invalid/{f'in/{app}' if app else 'u/7'}?v=4"
        return {"login": login, "type": "Bot" if app else "User", "avatar_url": picture}

    def _app(self, token):
        id = int(jwt.decode(token, options={"verify_signature": False})["iss"])
        jwt.decode(token, self.apps[id].public_key, algorithms=["RS256"])
        return id

    def _commit(self, sha):
        tree, message = git(self.bare, "log", "-1", "--format=%T %B", sha).split(" ", 1)
        return {"sha": sha, "commit": {"tree": {"sha": tree}, "message": message}}

    def _tree(self, base, head):
        try:
            return git(self.bare, "merge-tree", "--write-tree", base, head)
        except subprocess.CalledProcessError:
            return None

    def apps_get_repo_installation(self, token, **_):
        return 200, {"id": self._app(token), "app_slug": self.apps[self._app(token)].slug, "account": {"login": "acme"}}

    def apps_create_installation_access_token(self, token, installation_id, **_):
        assert int(installation_id) == self._app(token)
        self.logins[f"ghs_{installation_id}"] = f"{self.apps[int(installation_id)].slug}[bot]"
        return 201, {"token": f"ghs_{installation_id}"}

    def apps_get_by_slug(self, app_slug, **_):
        found = [id for id, app in self.apps.items() if app.slug == app_slug and not app.private]
        return (200, {"id": found[0]}) if found else NOT_FOUND

    def users_get_authenticated(self, token, **_):
        if token.startswith("ghs_"):
            return 403, {"message": "Resource not accessible by integration"}
        return 200, {"login": self.logins[token]}

    def repos_get(self, **_):
        return 200, {"default_branch": "main", "clone_url": str(self.bare)}

    def git_get_ref(self, ref, **_):
        return 200, {"object": {"sha": git(self.bare, "rev-parse", "--verify", f"refs/{ref}")}}

    def git_update_ref(self, ref, body, **_):
        if not body["force"] and git(self.bare, "rev-list", f"{body['sha']}..refs/{ref}"):
            return 422, {"message": "Update is not a fast forward"}
        git(self.bare, "update-ref", f"refs/{ref}", body["sha"])
        return self.git_get_ref(ref)

    def pulls_list(self, query, **_):
        return 200, [
            {"number": number}
            for number, (branch, _) in self.pulls.items()
            if query["head"] == f"acme:{branch}" and number not in self.merged
        ]

    def pulls_create(self, body, token, **_):
        number = len(self.pulls) + 1
        self.pulls[number], self.opened[number] = (body["head"], body["base"]), (self.logins[token], body["title"])
        return 201, {"number": number}

    def pulls_get(self, pull_number, **_):
        if (number := int(pull_number)) not in self.pulls:
            return NOT_FOUND
        branch, base = self.pulls[number]
        head = {"sha": git(self.bare, "rev-parse", branch), "ref": branch, "repo": {"full_name": "acme/widgets"}}
        self.undecided -= 1
        return 200, {
            "state": "closed" if number in self.merged else "open",
            "title": self.opened.get(number, ("", "A pull request"))[1],
            "head": head,
            "base": {"ref": base},
            "draft": number in self.drafts,
            "mergeable": None if self.undecided >= 0 else bool(self._tree(base, branch)),
        }

    def pulls_merge(self, pull_number, body, token, **_):
        branch, base = self.pulls[int(pull_number)]
        if body.get("sha", head := git(self.bare, "rev-parse", branch)) != head:
            return 409, {"message": "Head branch was modified. Review and try the merge again."}
        for check in [*self.rules.get(base, []), *self.classic.get(base, [])]:
            name, app = check["context"], self.apps.get(check.get("integration_id") or check.get("app_id"))
            state, login = self.status(head, name)
            by_status = state == "success" and (app is None or login == f"{app.slug}[bot]")
            if not by_status and not any(run[:3] == (head, name, "success") for run in self.runs):
                return 405, {"message": f"Required status check {name} is expected."}
        parents = ["-p", base] + ([] if body["merge_method"] == "squash" else ["-p", head])
        message = f"{body['commit_title']}\n\n{body['commit_message']}"
        commit = git(self.bare, "commit-tree", self._tree(base, head), *parents, "-m", message)
        git(self.bare, "update-ref", f"refs/heads/{base}", commit)
        self.merged[int(pull_number)] = self.logins[token]
        return 200, {"sha": commit, "merged": True}

    def repos_get_commit(self, ref, **_):
        try:
            return 200, self._commit(git(self.bare, "rev-parse", "--verify", f"{ref}^{{commit}}"))
        except subprocess.CalledProcessError:
            return 422, {"message": f"No commit found for SHA: {ref}"}

    def repos_compare_commits(self, page, base, head, **_):
        commits = page(git(self.bare, "rev-list", "--reverse", f"{base}..{head}").split())
        files = [
            {
                "filename": name,
                "patch": "@@" + git(self.bare, "diff", f"{base}...{head}", "--", name).partition("@@")[2],
            }
            for name in git(self.bare, "diff", "--name-only", f"{base}...{head}").splitlines()
        ]
        behind = int(git(self.bare, "rev-list", "--count", f"{head}..{base}"))
        return 200, {"commits": list(map(self._commit, commits)), "behind_by": behind, "files": files}

    def repos_list_activities(self, query, page, **_):
        return 200, page(
            [
                {"activity_type": kind, "after": commit, "actor": self._user(login)}
                for branch, kind, commit, login in reversed(self.pushes)
                if query["ref"] == f"refs/heads/{branch}"
            ],
            cursor="after",
        )

    def repos_get_content(self, path, query, **_):
        content = subprocess.check_output(["git", "-C", self.bare, "cat-file", "blob", f"{query['ref']}:{path}"])
        return 200, {"type": "file", "encoding": "base64", "content": base64.encodebytes(content).decode()}

    def repos_create_commit_status(self, sha, body, token, **_):
        if max(body["description"]) > "\uffff" or len(body["description"]) > 140:
            return 422, {"message": "Validation Failed: description doesn't accept 4-byte Unicode, or is too long"}
        self.post(sha, body["context"], body["state"], self.logins[token], body["description"])
        return 201, body

    def repos_list_commit_statuses_for_ref(self, ref, page, **_):
        return 200, page(
            [
                {"context": context, "state": state, "creator": self._user(login), "description": description}
                for commit, context, state, login, description in reversed(self.statuses)
                if commit == ref
            ]
        )

    def checks_list_for_ref(self, ref, page, token, **_):
        if token == FINE_GRAINED:
            return 403, {"message": "Resource not accessible by personal access token"}
        runs = [
            {"id": id, "name": run.name, "conclusion": run.conclusion, "check_suite": {"id": 100 + id}}
            | {"app": {"id": run.app, "slug": self.apps.get(run.app, App("other")).slug}}
            for id, run in enumerate(self.runs)
            if run.commit == ref
        ]
        return 200, {"check_runs": page(runs[::-1])}

    def actions_list_workflow_runs_for_repo(self, query, page, **_):
        runs = [
            {"check_suite_id": 100 + id, "workflow_id": run.workflow, "event": "pull_request"}
            for id, run in enumerate(self.runs)
            if (run.commit, run.app) == (query["head_sha"], ACTIONS)
        ]
        return 200, {"workflow_runs": page(runs)}

    def repos_get_branch_rules(self, branch, page, **_):
        if self.rules_denied:
            return 403, {"message": self.rules_denied}
        required = {"required_status_checks": self.rules.get(branch, []), "strict_required_status_checks_policy": False}
        others = [{"type": "deletion"}, {"type": "non_fast_forward"}]
        return 200, page([*others, {"type": "required_status_checks", "parameters": required}])

    def repos_get_branch(self, branch, **_):
        checks = self.classic.get(branch, [])
        required = {"contexts": [check["context"] for check in checks], "checks": checks}
        required["enforcement_level"] = "non_admins" if checks else "off"
        return 200, {"protection": {"enabled": bool(checks), "required_status_checks": required}}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.stand_in.traffic["connections"] += 1

    def handle_request(self):
        self.server.stand_in.traffic["requests"] += 1
        try:
            status, body, headers = self._answer(self.server.stand_in)
        except Exception as fault:
            self.server.stand_in.faults.append(fault)
            status, body, headers = 500, {"message": str(fault)}, {}
        content = json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Type": "application/json", "Content-Length": len(content)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_POST = do_PATCH = handle_request

    def _answer(self, stand_in):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        token = self.headers["Authorization"].split()[-1]
        if token not in stand_in.logins and not self.path.endswith(("/installation", "/access_tokens")):
            return 401, {"message": "Bad credentials"}, {}
        if stand_in.limits:
            return 403, {"message": "API rate limit exceeded"}, stand_in.limits.pop(0)
        url, headers = urlsplit(self.path), {}
        query = dict(parse_qsl(url.query))
        operation, values = github_api.find(self.command, unquote(url.path))
        github_api.check_request(operation, query, body)

        def page(items, cursor="page"):
            number = int(query.get(cursor, 1))
            if len(items) > number * PAGE:
                following = urlencode(query | {cursor: number + 1})
                headers["Link"] = f'<{stand_in.url}{url.path}?{following}>; rel="next"'
            return items[(number - 1) * PAGE : number * PAGE]

        serve = getattr(stand_in, operation["operationId"].replace("/", "_").replace("-", "_"))
        try:
            status, facts = serve(**values, body=body, query=query, page=page, token=token)
        except subprocess.CalledProcessError:
            status, facts = NOT_FOUND
        except jwt.InvalidTokenError:
            return 401, {"message": "A JSON web token could not be decoded"}, {}
        return status, github_api.response(operation, status, facts), headers

    def log_message(self, *_):
        pass
