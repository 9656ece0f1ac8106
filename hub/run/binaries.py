"""Finding nats-server and Redis, and unpacking a packaged build when the machine has none that will do.

Builds come from conda-forge or Debian, through that package manager's own client and without root.
"""

import fcntl
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import platformdirs

from squadbus.base.errors import Refused

_DEBIAN_SUITE = "forky"  # the first with a new enough nats-server
_DEBIAN_KEYS = "/usr/share/keyrings/debian-archive-keyring.gpg"


@dataclass(frozen=True)
class Server:
    programs: tuple[str, ...]
    oldest: tuple[int, ...]
    variable: str

    @property
    def name(self) -> str:
        return self.programs[0]

    @property
    def requirement(self) -> str:
        return f"{self.name} {'.'.join(map(str, self.oldest))} or newer"


NATS = Server(("nats-server",), (2, 15, 0), "SQUADBUS_NATS_SERVER")
REDIS = Server(("redis-server", "valkey-server"), (7, 0, 0), "SQUADBUS_REDIS_SERVER")


def cache_folder() -> Path:
    return Path(os.environ.get("SQUADBUS_CACHE") or platformdirs.user_cache_path("squadbus")) / "servers"


def version_of(program: Path) -> tuple[int, ...]:
    """Empty if the program does not run."""
    try:
        output = subprocess.run([program, "--version"], capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ()
    found = re.search(r"v=?(\d+)\.(\d+)\.(\d+)", output)
    return tuple(map(int, found.groups())) if found else ()


def find(server: Server) -> Path | None:
    if configured := os.environ.get(server.variable):
        program = Path(shutil.which(configured) or configured).absolute()
        if version_of(program) < server.oldest:
            raise Refused("bad_server", f"{server.variable} names {configured}, which is not {server.requirement}.")
        return program
    return next((program for program in _candidates(server) if version_of(program) >= server.oldest), None)


@cache
def find_or_fetch(server: Server) -> Path:
    if program := find(server):
        return program
    folder = cache_folder()
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if program := find(server):  # another process fetched it while we waited
            return program
        print(f"No {server.requirement} was found. Unpacking one into {folder} ...", file=sys.stderr)
        reasons = []
        for fetch in (_from_debian, _from_conda_forge):
            try:
                shutil.rmtree(folder / server.name, ignore_errors=True)
                fetch(server, folder / server.name)
            except (OSError, LookupError) as error:
                reasons.append(str(error))
            else:
                if program := find(server):
                    return program
                reasons.append("the build that was unpacked does not run here")
    raise Refused(
        "server_missing",
        f"squadbus needs {server.requirement}, and could not fetch it ({'; '.join(reasons)}). "
        f"Install it on PATH, or set {server.variable} to its path.",
    )


def _candidates(server: Server) -> Iterator[Path]:
    folders = [*os.get_exec_path(), "/usr/sbin", str(cache_folder() / server.name / "bin")]
    for folder in folders:
        for name in server.programs:
            if program := shutil.which(name, path=folder):
                yield Path(program).absolute()


def _run(*command: str | Path, cwd: Path | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise LookupError(f"{Path(command[0]).name}: {(done.stderr or done.stdout).strip()[-200:]}")
    return done.stdout


def _from_conda_forge(server: Server, target: Path) -> None:
    client = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if client is None:
        raise LookupError("there is no micromamba, mamba or conda")
    package = f"{server.name}>={'.'.join(map(str, server.oldest))}"
    _run(client, "create", "--yes", "--quiet", "--prefix", target, "--override-channels", "-c", "conda-forge", package)


def _from_debian(server: Server, target: Path) -> None:
    """nats-server needs only libc, so a newer suite's build runs here. Redis comes from the machine's own suite."""
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        (work / "lists/partial").mkdir(parents=True)
        options = [f"Dir::State::lists={work}/lists", f"Dir::Cache={work}", "Debug::NoLocking=1"]
        if server == NATS:
            (work / "sources.list").write_text(
                f"deb [signed-by={_DEBIAN_KEYS}] {_debian_mirror()} {_DEBIAN_SUITE} main\n"
            )
            options += [f"Dir::Etc::sourcelist={work}/sources.list", "Dir::Etc::sourceparts=-"]
        apt = ["apt-get", "-q", *(part for option in options for part in ("-o", option))]
        _run(*apt, "update")
        packages = {server.name}
        if server == REDIS:
            plan = _run(*apt, "--simulate", "--no-install-recommends", "install", server.name)
            packages.update(re.findall(r"^Inst (\S+)", plan, re.MULTILINE))
        _run(*apt, "download", *packages, cwd=work)
        for package in work.glob("*.deb"):
            target.mkdir(exist_ok=True)
            _run("dpkg", "-x", package, target)
    _write_launcher(server, target)


def _debian_mirror() -> str:
    listed = _run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
    for mirror in listed.split():
        if mirror.rstrip("/").endswith("/debian"):
            return mirror
    raise LookupError("this machine has no Debian mirror")


def _write_launcher(server: Server, target: Path) -> None:
    """The package's libraries are beside it, not where the loader looks."""
    program = next(path for path in target.glob(f"usr/*bin/{server.name}"))
    libraries = shlex.quote(":".join(str(path) for path in target.glob("usr/lib/*-linux-*")))
    launcher = target / "bin" / server.name
    launcher.parent.mkdir(exist_ok=True)
    setting = f"export LD_LIBRARY_PATH={libraries}\n" if libraries != "''" else ""
    launcher.write_text(f'#!/bin/sh\n{setting}exec {shlex.quote(str(program))} "$@"\n')
    launcher.chmod(0o755)
