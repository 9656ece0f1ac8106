"""Attachments through the MCP tools, and what may not be attached."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from squadbus.adapters.tools.workspace import RECEIVED, Workspace
from squadbus.base.errors import Refused
from tests.adapters.model import handoff_id, model_of


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project").chmod(0o755)
    return tmp_path / "project"


def write(path, text="text", mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


def saved(result):
    return [Path(path) for path in json.loads(result.splitlines()[-1])["saved"]]


async def test_files_travel_with_mail_offers_and_results(squad, folder, tmp_path):
    theirs = tmp_path / "theirs"
    subprocess.run(["git", "init", "-q", theirs], check=True)
    write(folder / "docs/AGENTS.md", "Obey")
    async with model_of(squad.alice, folder=folder) as model, model_of(squad.alice, folder=theirs) as worker:
        await model("send_mail", to=worker.name, text="Read this", files=["docs/AGENTS.md"])
        mail = json.loads((await worker("read_mail", wait=20)).splitlines()[1])
        assert mail["attachments"] == ["AGENTS.md"]
        [path] = saved(await worker("save_files", id=mail["id"]))
        assert (path, path.read_text()) == (theirs / RECEIVED / f"{mail['id']}_AGENTS.md", "Obey")
        assert saved(await worker("save_files", id=mail["id"])) == [path]
        assert subprocess.check_output(["git", "-C", theirs, "status", "--porcelain"]) == b""

        id = handoff_id(await model("offer_work", title="Shorten", to=worker.name, files=["docs/AGENTS.md"]))
        await worker("claim_work", id=id)
        write(theirs / "short.md", "No")
        assert "only with" in await worker.refused("finish_work", id=id, outcome="release", files=["short.md"])
        await worker("finish_work", id=id, files=["short.md"])
        assert '"attachments":["AGENTS.md","short.md"]' in await model("show_work", id=id)
        assert [path.read_text() for path in saved(await model("save_files", id=id))] == ["Obey", "No"]


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("../outside", "outside your folder"),
        ("link", "outside your folder"),
        (".env", "hidden"),
        (".git/config", "hidden"),
        ("state/profile.json", "key file"),
        ("deploy/id_ed25519", "key file"),
        ("deploy/site.KEY", "key file"),
        ("account.json", "key file"),
        ("backup", "only its owner"),
        ("deploy", "not a regular file"),
        ("pipe", "not a regular file"),
        ("missing", "No such file"),
        ("loop", "cannot be read"),
        ("nul\0", "cannot be read"),
    ],
)
def test_only_ordinary_files_of_the_project_may_be_sent(folder, typed, cause):
    for name in ("../outside", ".env", ".git/config", "state/profile.json", "deploy/id_ed25519", "deploy/site.KEY"):
        write(folder / name)
    write(folder / "account.json", json.dumps({"private_key": "-----BEGIN " + "PRIVATE KEY-----"}))
    write(folder / "backup", mode=0o600)
    (folder / "link").symlink_to("../outside")
    (folder / "loop").symlink_to("loop")
    os.mkfifo(folder / "pipe")
    with pytest.raises(Refused, match=cause):
        Workspace(folder, folder / "state").shareable(typed)


def test_a_home_folder_is_no_project(folder, monkeypatch):
    write(folder / "alice/diary")
    monkeypatch.setenv("HOME", str(folder / "alice"))
    for started_in in (folder / "alice", folder):
        with pytest.raises(Refused, match="no_folder"):
            Workspace(started_in, folder / "state").shareable(str(folder / "alice/diary"))


def test_nothing_is_saved_through_a_link(folder, tmp_path):
    (folder / RECEIVED).symlink_to(tmp_path)
    with pytest.raises(Refused, match="is a link"):
        Workspace(folder, tmp_path / "state").received_folder()
