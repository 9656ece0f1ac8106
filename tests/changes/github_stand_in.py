"""GitHub's API on loopback, over a real bare repository. Every exchange is checked against the API description."""

import base64
import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.changes import github_api
from tests.changes.world import git

TOKEN = "dummy-token"
PAGE = 2  # Small, so that every list is paged.


class StandIn:
    def __init__(self, bare):
        self.bare = bare
        self.pulls = {}  # number: (branch, base)
        self.statuses = {}  # (commit, context): state
        self.runs = []  # (commit, name, conclusion, app id)
        self.rules = {}  # branch: rules
        self.limits = []  # The headers of the 403s to answer with first.
        self.faults = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.stand_in = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def require(self, branch, *checks):
        parameters = {"required_status_checks": list(checks), "strict_required_status_checks_policy": False}
        others = [{"type": "deletion"}, {"type": "non_fast_forward"}]
        self.rules[branch] = [*others, {"type": "required_status_checks", "parameters": parameters}]

    def get_ref(self, ref, **_):
        return 200, {"object": {"sha": git(self.bare, "rev-parse", "--verify", f"refs/{ref}")}}

    def update_ref(self, ref, body, **_):
        if not body["force"] and git(self.bare, "rev-list", f"{body['sha']}..refs/{ref}"):
            return 422, {"message": "Update is not a fast forward"}
        git(self.bare, "update-ref", f"refs/{ref}", body["sha"])
        return self.get_ref(ref)

    def get(self, pull_number, **_):
        if int(pull_number) not in self.pulls:
            return 404, {"message": "Not Found"}
        branch, base = self.pulls[int(pull_number)]
        head = git(self.bare, "rev-parse", branch)
        state = "open" if git(self.bare, "rev-list", f"{base}..{head}") else "closed"
        return 200, {"state": state, "head": {"sha": head}, "base": {"ref": base}}

    def merge(self, pull_number, body, **_):
        branch, base = self.pulls[int(pull_number)]
        if body.get("sha", head := git(self.bare, "rev-parse", branch)) != head:
            return 409, {"message": "Head branch was modified. Review and try the merge again."}
        for rule in self.rules.get(base, [])[2:]:
            for check in rule["parameters"]["required_status_checks"]:
                passed = any(run[:3] == (head, check["context"], "success") for run in self.runs)
                if not passed and self.statuses.get((head, check["context"])) != "success":
                    return 405, {"message": f"Required status check {check['context']} is expected."}
        tree = git(self.bare, "merge-tree", "--write-tree", base, head)
        message = f"{body['commit_title']}\n\n{body['commit_message']}"
        commit = git(self.bare, "commit-tree", tree, "-p", base, "-p", head, "-m", message)
        git(self.bare, "update-ref", f"refs/heads/{base}", commit)
        return 200, {"sha": commit, "merged": True}

    def compare_commits(self, page, base=None, head=None, basehead=None, **_):
        base, head = basehead.split("...") if basehead else (base, head)
        commits = [{"sha": sha} for sha in git(self.bare, "rev-list", "--reverse", f"{base}..{head}").split()]
        return 200, {
            "commits": page(commits),
            "behind_by": int(git(self.bare, "rev-list", "--count", f"{head}..{base}")),
        }

    def get_content(self, path, query, **_):
        content = subprocess.check_output(["git", "-C", self.bare, "cat-file", "blob", f"{query['ref']}:{path}"])
        return 200, {"type": "file", "encoding": "base64", "content": base64.encodebytes(content).decode()}

    def create_commit_status(self, sha, body, **_):
        self.statuses[sha, body["context"]] = body["state"]
        return 201, body

    def get_combined_status_for_ref(self, ref, page, **_):
        statuses = [{"context": name, "state": state} for (sha, name), state in self.statuses.items() if sha == ref]
        return 200, {"statuses": page(statuses)}

    def list_for_ref(self, ref, page, **_):
        runs = [
            {"name": name, "conclusion": end, "app": {"id": app}} for sha, name, end, app in self.runs if sha == ref
        ]
        return 200, {"check_runs": page(runs)}

    def get_branch_rules(self, branch, page, **_):
        return 200, page(self.rules.get(branch, []))


class _Handler(BaseHTTPRequestHandler):
    def handle_request(self):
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
        if self.headers["Authorization"].split()[-1] != TOKEN:
            return 401, {"message": "Bad credentials"}, {}
        if stand_in.limits:
            return 403, {"message": "API rate limit exceeded"}, stand_in.limits.pop(0)
        url, headers = urlsplit(self.path), {}
        query = dict(parse_qsl(url.query))
        operation, values = github_api.find(self.command, unquote(url.path))
        github_api.check_request(operation, query, body)

        def page(items):
            number = int(query.get("page", 1))
            if len(items) > number * PAGE:
                headers["Link"] = f'<{stand_in.url}{url.path}?page={number + 1}>; rel="next"'
            return items[(number - 1) * PAGE : number * PAGE]

        serve = getattr(stand_in, operation["operationId"].partition("/")[2].replace("-", "_"))
        try:
            status, facts = serve(**values, body=body, query=query, page=page)
        except subprocess.CalledProcessError:
            status, facts = 404, {"message": "Not Found"}
        return status, github_api.response(operation, status, facts), headers

    def log_message(self, *_):
        pass
