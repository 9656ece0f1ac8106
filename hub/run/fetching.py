"""The places that a server can be fetched from without root. Each leaves a program where `binaries.find` looks.

A source that this machine lacks, or that fails, raises LookupError or OSError with the reason.
"""

import hashlib
import io
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from squadbus.base.files import write_private
from squadbus.hub.run.binaries import NATS, REDIS, Server

RELEASES_VARIABLE = "SQUADBUS_NATS_RELEASES"

_NATS_RELEASES = "https://github.com/nats-io/nats-server/releases/download"
_NATS_TAG = "v2.15.1"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm7", "armv6l": "arm6", "i686": "386"}
_DEBIAN_SUITE = "forky"  # the first with a new enough nats-server
_DEBIAN_KEYS = "/usr/share/keyrings/debian-archive-keyring.gpg"
_SILENCE_SECONDS = 30

Source = Callable[[Server, Path], None]


def sources(server: Server) -> list[Source]:
    """Homebrew is last, since it alone installs outside our own folder."""
    if server == NATS:
        return [_from_debian, _from_conda_forge, _from_nats_release, _from_homebrew]
    return [_from_debian, _from_fedora, _from_conda_forge, _from_homebrew]


def install_command(server: Server) -> str:
    """What a person on this system runs to install it."""
    if sys.platform == "darwin":
        return f"brew install {_formula(server)}"
    if server == NATS:  # few distributions have a new enough one
        release, name = _nats_release()
        unpack = f"sudo tar -xz -C /usr/local/bin --strip-components 1 {name}/nats-server"
        return f"curl -fsSL {release}/{name}.tar.gz | {unpack}"
    commands = {
        "apt-get": "sudo apt-get install redis-server",
        "dnf": "sudo dnf install valkey",
        "pacman": "sudo pacman -S valkey",
        "zypper": "sudo zypper install valkey",
        "apk": "sudo apk add valkey",
    }
    found = (command for manager, command in commands.items() if shutil.which(manager))
    return next(found, "conda install -c conda-forge redis-server")


def _run(*command: str | Path, cwd: Path | None = None, given: bytes = b"") -> bytes:
    if shutil.which(command[0]) is None:
        raise LookupError(f"there is no {command[0]}")
    done = subprocess.run(command, cwd=cwd, input=given, capture_output=True)
    if done.returncode:
        said = (done.stderr or done.stdout).decode(errors="replace").strip()
        raise LookupError(f"{Path(command[0]).name}: {said[-200:]}")
    return done.stdout


def _nats_release() -> tuple[str, str]:
    """The release's address, and the name of its archive for this machine."""
    releases = os.environ.get(RELEASES_VARIABLE) or _NATS_RELEASES
    architecture = _ARCHITECTURES.get(platform.machine(), platform.machine())
    return f"{releases.rstrip('/')}/{_NATS_TAG}", f"nats-server-{_NATS_TAG}-{sys.platform}-{architecture}"


def _from_nats_release(server: Server, target: Path) -> None:
    release, name = _nats_release()
    listed = _download(f"{release}/SHA256SUMS").decode(errors="replace").splitlines()
    archive = _download(f"{release}/{name}.tar.gz")
    if [hashlib.sha256(archive).hexdigest(), f"{name}.tar.gz"] not in map(str.split, listed):
        raise LookupError(f"{name}.tar.gz does not have the checksum that its release lists")
    try:
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            program = files.extractfile(f"{name}/{server.name}")
            _write_program(target / "bin" / server.name, program.read() if program else b"")
    except tarfile.TarError as error:
        raise LookupError(f"{name}.tar.gz: {error}") from None


def _download(url: str) -> bytes:
    try:
        with urlopen(url, timeout=_SILENCE_SECONDS) as response:
            return bytes(response.read())
    except (OSError, ValueError, HTTPException) as error:
        raise LookupError(f"{url}: {error}") from None


def _from_homebrew(server: Server, target: Path) -> None:
    _run("brew", "install", "--quiet", _formula(server))
    prefix = _run("brew", "--prefix", _formula(server)).decode().strip()
    _write_launcher(target, Path(prefix, "bin", server.name))


def _formula(server: Server) -> str:
    return server.name if server == NATS else "redis"


def _from_conda_forge(server: Server, target: Path) -> None:
    client = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if client is None:
        raise LookupError("there is no micromamba, mamba or conda")
    package = f"{server.name}>={'.'.join(map(str, server.oldest))}"
    _run(client, "create", "--yes", "--quiet", "--prefix", target, "--override-channels", "-c", "conda-forge", package)


def _from_fedora(server: Server, target: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        _run("dnf", "--quiet", "download", "--resolve", "--destdir", scratch, f"valkey.{platform.machine()}")
        target.mkdir()
        for package in Path(scratch).glob("*.rpm"):
            _run("tar", "-xzf", "-", cwd=target, given=_run("rpm2archive", "-", given=package.read_bytes()))
    _write_launcher(target, target / "usr/bin/valkey-server")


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
            plan = _run(*apt, "--simulate", "--no-install-recommends", "install", server.name).decode()
            packages.update(re.findall(r"^Inst (\S+)", plan, re.MULTILINE))
        _run(*apt, "download", *packages, cwd=work)
        for package in work.glob("*.deb"):
            target.mkdir(exist_ok=True)
            _run("dpkg", "-x", package, target)
    for program in target.glob(f"usr/*bin/{server.name}"):
        _write_launcher(target, program)


def _debian_mirror() -> str:
    listed = _run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
    for mirror in listed.decode().split():
        if mirror.rstrip("/").endswith("/debian"):
            return mirror
    raise LookupError("this machine has no Debian mirror")


def _write_launcher(target: Path, program: Path) -> None:
    """A package's libraries are beside it, not where the loader looks."""
    libraries = ":".join(map(str, (*target.glob("usr/lib/*-linux-*"), *target.glob("usr/lib64"))))
    setting = f"export LD_LIBRARY_PATH={shlex.quote(libraries)}\n" if libraries else ""
    script = f'#!/bin/sh\n{setting}exec {shlex.quote(str(program))} "$@"\n'
    _write_program(target / "bin" / program.name, script.encode())


def _write_program(path: Path, content: bytes) -> None:
    write_private(path, content)
    path.chmod(0o755)
