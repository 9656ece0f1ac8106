"""The commands as the manual gives them: alone, in a team, and on GitHub."""

import json
import os
import re
import shlex
import shutil
import subprocess
from functools import cache
from pathlib import Path

import platformdirs
import pytest

from squadbus.changes.policy import POLICY_PATH
from tests.changes import github_stand_in
from tests.changes.world import app_key, git
from tests.squad import SQUADBUS, eventually

pytestmark = pytest.mark.heavy

MANUAL = Path(__file__).parents[2] / "docs" / "use" / "attestations.md"


@cache
def installed(name):
    prefix = platformdirs.user_cache_path("squadbus-tests") / name
    program = Path(shutil.which(name) or prefix / "bin" / name)
    if not program.exists():
        subprocess.run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", name], check=True)
    return program


class Terminal:
    """A member in a working copy."""

    def __init__(self, member, folder, **env):
        self.member, self.folder = member, folder
        self.env = {name: value for name, value in member.env.items() if not name.startswith(("GH_", "GITHUB_"))} | env
        git(folder, "config", "user.name", member.name)
        git(folder, "config", "user.email", f"{member.name}@example.invalid")

    def __call__(self, line, status=0):
        done = self.member.run("change", *shlex.split(line), cwd=self.folder, env=self.env)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def commit(self, name, content=""):
        (self.folder / name).write_text(content)
        git(self.folder, "add", name)
        git(self.folder, "commit", "-m", f"Write {name}")
        return git(self.folder, "rev-parse", "HEAD")


def test_one_person_with_two_agents_and_no_remote(own_squad, tmp_path):
    git(tmp_path, "init", "-b", "master", "project")
    alice = Terminal(own_squad.alice, tmp_path / "project")
    alice.commit("README")
    assert "not an agent that sets out to cheat" in alice("init --check 'tests=grep -q good code' --squash --commit")

    git(alice.folder, "switch", "-c", "fix")
    first = alice.commit("code", "bad")
    assert "Asked alice to review" in alice("propose --merge --as claude")
    assert "cannot vouch" in alice("attest HEAD --verdict approve --as claude")
    assert "failed on the merged tree" in alice("attest HEAD --verdict approve --as codex")
    assert "check tests: failed" in alice("open")
    assert "grep -q good code" in alice("check --run", status=1)
    assert "failed on the merged tree" in own_squad.alice.run("inbox", "--as", "claude").stdout

    head = alice.commit("code", "good")
    alice("propose --as claude")
    alice("attest HEAD --verdict reject --summary 'No test'")
    assert "rejected" in alice("attest HEAD --verdict approve --as codex")
    assert "Merged" in alice("lift")
    assert git(alice.folder, "log", "--format=%s", "master").splitlines() == [
        "Write code",
        "Add the merge policy",
        "Write README",
    ]
    assert "Independence: agent" in git(alice.folder, "log", "-1", "master")
    assert "No change is open" in alice("open")
    assert own_squad.alice.json("handoff", "list", "--open") == []
    for commit in (first, "master"):
        assert re.search(rf"{head[:12]} +reviewer +approve +alice/codex +agent", alice(f"list --commit {commit}"))

    [command] = re.findall(r"^cosign verify-blob-attestation(?:.*\\\n)*.*", MANUAL.read_text(), re.MULTILINE)
    (tmp_path / "signer.pem").write_text(alice("key codex"))
    (tmp_path / "approval.json").write_text(
        json.dumps(json.loads(alice("list --agent codex --limit 1 --json"))["envelope"])
    )

    def cosign_accepts():
        env = {"PATH": f"{installed('cosign').parent}:{os.environ['PATH']}", "HOME": str(tmp_path)}
        offline = ["unshare", "--map-root-user", "--net", "sh", "-c", command]
        return subprocess.run(offline, cwd=tmp_path, env=env).returncode == 0

    assert cosign_accepts()
    (tmp_path / "signer.pem").write_text(alice("key claude"))
    assert not cosign_accepts()


async def test_a_team_with_a_remote(own_squad, tmp_path):
    bare = tmp_path / "acme" / "widgets.git"
    git(tmp_path, "init", "--bare", "-b", "main", bare)

    def clone(member):
        git(tmp_path, "clone", bare, f"{member.name}-clone")
        return Terminal(member, tmp_path / f"{member.name}-clone")

    members = await own_squad.member("dave"), await own_squad.member("rita")
    alice = clone(own_squad.alice)
    assert 'level "member"' in alice("init --promote --check tests=true --commit")
    assert "integration and main" in alice(f"protect {bare} --merger {os.getuid()}")
    dave, rita = map(clone, members)

    git(dave.folder, "switch", "-c", "fix")
    first, head = dave.commit("a"), dave.commit("b")
    dave("propose")
    dave("request --to rita")
    rita(f"attest {head[:8]} --verdict reject")
    alice("override fix --reason 'Rita is away'")
    assert "not_operator" in dave("merge", status=1)
    rita(f"attest {head} --verdict approve")
    assert "may merge if these pass" in dave("check")
    alice("merge fix")
    assert "stale_ref" in alice("attest origin/integration --check tests --verdict approve", status=1)
    assert "main is now at" in alice("promote")
    assert "rita" in alice(f"list --commit {first}")

    git(dave.folder, "switch", "-c", "next")
    head = dave.commit("c")
    assert "change serve" in dave("propose --merge --to rita")
    command = [SQUADBUS, "change", "serve", "--every", "600"]
    with subprocess.Popen(command, cwd=alice.folder, env=alice.env) as server:
        try:
            rita(f"attest {head} --verdict approve")
            await eventually(lambda: git(bare, "ls-tree", "integration", "c"))
        finally:
            server.terminate()

    git(dave.folder, "switch", "-c", "idea")
    dave.commit("d")
    dave("propose")
    dave("close")
    assert "No change is open" in alice("open")


async def test_on_github_with_a_gh_login_and_an_app(own_squad, remote, stand_in, tmp_path):
    remote.commit(
        "main", {POLICY_PATH: 'version = 1\nrepository = "r"\nforge = "github"\nbranch = "main"\nroles = "reviewer"'}
    )
    (tmp_path / "gh").mkdir()
    (tmp_path / "gh" / "hosts.yml").write_text("127.0.0.1:\n  user: dave-gh\n  oauth_token: gho_dummy\n")
    stand_in.logins["gho_dummy"] = "dave-gh"
    public, pem = app_key()
    (tmp_path / "app.pem").write_bytes(pem)
    stand_in.apps[5] = github_stand_in.App("review-bot", public)
    stand_in.rules["main"] = [{"context": "squadbus/reviewer", "integration_id": 5}]
    stand_in.pulls.clear()

    env = {"GITHUB_API_URL": stand_in.url, "HOME": str(tmp_path), "GH_CONFIG_DIR": str(tmp_path / "nobody")}
    env |= {"PATH": f"{installed('gh').parent}:{os.environ['PATH']}", "GH_NO_UPDATE_NOTIFIER": "1", "DO_NOT_TRACK": "1"}
    dave = Terminal(await own_squad.member("dave"), remote.work, **env | {"GH_CONFIG_DIR": str(tmp_path / "gh")})
    alice = Terminal(own_squad.alice, remote.work, **env)
    own_squad.alice.json("grant", "alice", "reviewer")

    git(remote.work, "switch", "-c", "fix")
    head = dave.commit("a")
    dave("propose --merge --title 'Mend it'")
    assert stand_in.opened == {1: ("dave-gh", "Mend it")}
    assert "gh auth login" in alice("open", status=1)
    assert "not an App's private key" in alice("app reviewer --id 5 --key a", status=1)
    alice(f"app reviewer --id 5 --key {tmp_path / 'app.pem'}")
    assert "Merged" in alice("attest HEAD --verdict approve")
    assert stand_in.status(head, "squadbus/reviewer") == ("success", "review-bot[bot]")
