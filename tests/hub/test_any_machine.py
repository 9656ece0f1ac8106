"""Starting on machines unlike this one. Release servers and package managers are stand-ins that the tests make."""

import hashlib
import io
import json
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from squadbus import Refused
from squadbus.base import files, process
from squadbus.hub.run import binaries, fetching
from squadbus.hub.run.binaries import NATS, REDIS
from squadbus.hub.setup import founding
from squadbus.identity.home import Home
from tests.squad import Member

fetch = binaries.find_or_fetch.__wrapped__
NEW_NATS, NEW_REDIS = "#!/bin/sh\necho nats-server: v2.15.1\n", "#!/bin/sh\necho Server v=8.0.1\n"


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if text.startswith("#!") else f"#!/bin/sh\n{text}\n")
    path.chmod(0o700)


def archive(name, text):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as tar:
        entry = tarfile.TarInfo(name)
        entry.size, entry.mode = len(text), 0o755
        tar.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


@pytest.fixture
def tools(tmp_path, monkeypatch):
    """The only folder on the PATH of a machine with no servers. Its release server has nothing yet."""
    (tools := tmp_path / "tools").mkdir()
    for name in ("tar", "gzip", "cat", "cp"):
        (tools / name).symlink_to(shutil.which(name))
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    monkeypatch.setenv(fetching.RELEASES_VARIABLE, f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("PATH", str(tools))
    monkeypatch.setenv("SQUADBUS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(binaries, "_OFF_THE_PATH", ())
    for needed in (NATS, REDIS):
        monkeypatch.delenv(needed.variable, raising=False)
    yield tools
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(("system", "machine", "suffix"), [("linux", "x86_64", "amd64"), ("darwin", "arm64", "arm64")])
def test_the_makers_release_is_taken_only_with_its_checksum(tmp_path, tools, monkeypatch, system, machine, suffix):
    monkeypatch.setattr(fetching, "sys", type("sys", (), {"platform": system}))
    monkeypatch.setattr(platform, "machine", lambda: machine)
    name = f"nats-server-v2.15.1-{system}-{suffix}"
    (release := tmp_path / "v2.15.1").mkdir()
    whole = archive(f"{name}/nats-server", NEW_NATS)
    (release / "SHA256SUMS").write_text(f"{'0' * 64}  other.zip\n{hashlib.sha256(whole).hexdigest()}  {name}.tar.gz\n")
    (release / f"{name}.tar.gz").write_bytes(archive(f"{name}/nats-server", NEW_NATS + "# altered"))
    with pytest.raises(Refused, match="does not have the checksum"):
        fetch(NATS)
    assert binaries.find(NATS) is None
    (release / f"{name}.tar.gz").write_bytes(whole)
    assert binaries.version_of(fetch(NATS)) == (2, 15, 1)


def test_valkey_comes_from_dnf(tmp_path, tools):
    (tmp_path / "valkey.rpm").write_bytes(archive("usr/bin/valkey-server", NEW_REDIS))
    script(tools / "dnf", f'test "$2 $3 $4" = "download --resolve --destdir" && cp {tmp_path}/valkey.rpm "$5"')
    script(tools / "rpm2archive", "cat")
    assert binaries.version_of(fetch(REDIS)) == (8, 0, 1)


def test_redis_comes_from_homebrew(tmp_path, tools):
    script(tmp_path / "bottle", NEW_REDIS)
    (tmp_path / "opt/bin").mkdir(parents=True)
    pour = f"cp {tmp_path}/bottle {tmp_path}/opt/bin/redis-server"
    script(
        tools / "brew", f'case "$*" in "install --quiet redis") {pour};; "--prefix redis") echo {tmp_path}/opt;; esac'
    )
    assert binaries.version_of(fetch(REDIS)) == (8, 0, 1)


@pytest.mark.parametrize(
    ("server", "manager", "command"),
    [
        (REDIS, "apt-get", "`sudo apt-get install redis-server`"),
        (REDIS, "dnf", "`sudo dnf install valkey`"),
        (REDIS, "pacman", "`sudo pacman -S valkey`"),
        (NATS, "apt-get", r"`curl -fsSL http://127\S+\.tar\.gz \| sudo tar "),
    ],
)
def test_when_nothing_works_the_one_command_is_given(tools, server, manager, command):
    script(tools / manager, "echo no network >&2; exit 1")
    with pytest.raises(Refused, match=command):
        fetch(server)


def test_a_user_without_a_name_founds_a_squad(tmp_path, monkeypatch):
    for name in ("USER", "LOGNAME", "LNAME", "USERNAME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os, "getuid", lambda: 54_321)
    assert founding.prepare(Home(tmp_path), listen="127.0.0.1:0").settings.founder == "operator"


def test_of_two_first_starts_one_wins_whatever_the_locale(tmp_path):
    """The stand-in for Redis 8 refuses a locale that the machine lacks, as that does."""
    alice, redis = Member("alice", tmp_path / "alice"), tmp_path / "redis-server"
    strict = 'test "$1" = --version || test "${LC_ALL:-$LANG}" = C || exit 1'
    script(redis, f'{strict}\nexec {binaries.find_or_fetch(REDIS)} "$@"')
    env = alice.env | {"LANG": "xx_XX.UTF-8", "LC_ALL": "", REDIS.variable: str(redis)}
    try:
        with ThreadPoolExecutor() as pool:
            starts = [pool.submit(alice.run, "up", "-d", "--listen", "127.0.0.1:0", "--json", env=env) for _ in "ab"]
        assert {json.loads(start.result().stdout).get("code") for start in starts} == {None, "hub_running"}
        assert alice.json("handoff", "claim", alice.json("handoff", "offer", "Work")[0]["id"])[0]["fence"]
    finally:
        alice.run("down")


def test_on_macos_files_are_synced_past_the_drives_cache(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(files, "sys", type("sys", (), {"platform": "darwin"}))
    monkeypatch.setattr(files.fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(files.fcntl, "fcntl", lambda _, command: asked.append(command))
    files.write_private(tmp_path / "key", b"secret")
    assert asked == [51, 51]  # the file, and its folder


def test_a_process_that_macos_cannot_read_has_no_command_or_variables(monkeypatch):
    def fail(_):
        raise SystemError

    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        found = process.psutil.Process(child.pid)
        for reader in ("environ", "cmdline"):
            monkeypatch.setattr(type(found), reader, fail)
        assert (process.environment_of(found), process.command_of(found)) == ({}, [])
