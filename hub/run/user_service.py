"""The hub as a service of the user's own: a systemd unit, or on macOS a launchd agent."""

import os
import plistlib
import re
import subprocess
import sys
from pathlib import Path

import platformdirs

from squadbus.base.errors import Refused
from squadbus.base.files import private_folder, write_private
from squadbus.hub.folder import HubFolder
from squadbus.hub.runner import prepare_command
from squadbus.identity.keys import fingerprint

# A service starts with a bare environment. With these it finds its servers as this shell does, also after an upgrade.
_CARRIED = re.compile(r"PATH|XDG_CACHE_HOME|SQUADBUS_(CACHE|NATS_\w+|REDIS_SERVER)|OTEL_\w+|SSL_CERT_(FILE|DIR)")


def install(folder: HubFolder) -> tuple[Path, bool]:
    """Starts it now. Returns its file, and whether it will start at boot rather than at login."""
    command = prepare_command(folder)
    environment = {name: value for name, value in sorted(os.environ.items()) if _CARRIED.fullmatch(name)}
    path = _path(folder)
    if sys.platform == "darwin":
        if path.exists():
            _run("launchctl", "bootout", f"gui/{os.getuid()}", str(path))
        write_private(path, launchd_agent(path.stem, command, environment, private_folder(folder.logs) / "runner.log"))
        _require("launchctl", "bootstrap", f"gui/{os.getuid()}", str(path), undo=path)
        return path, False
    write_private(path, systemd_unit(folder.settings.squad, command, environment).encode())
    _require("systemctl", "--user", "enable", "--now", path.name, undo=path)
    return path, _run("loginctl", "enable-linger") is None


def remove(folder: HubFolder) -> bool:
    if not (path := _path(folder)).exists():
        return False
    if sys.platform == "darwin":
        _require("launchctl", "bootout", f"gui/{os.getuid()}", str(path))
    else:
        _require("systemctl", "--user", "disable", "--now", path.name)
    path.unlink()
    return True


def systemd_unit(squad: str, command: list[str], environment: dict[str, str]) -> str:
    """It restarts after a failure only, so `squadbus down` still stops it."""
    program, *arguments = command
    start = " ".join([_quoted(program), *(_quoted(word).replace("$", "$$") for word in arguments)])
    variables = "".join(f"Environment={_quoted(f'{name}={value}')}\n" for name, value in environment.items())
    return (
        f"[Unit]\nDescription=squadbus hub of {squad}\nStartLimitIntervalSec=0\n\n"
        f"[Service]\nExecStart={start}\n{variables}Restart=on-failure\nRestartSec=5\nKillMode=mixed\n\n"
        "[Install]\nWantedBy=default.target\n"
    )


def launchd_agent(label: str, command: list[str], environment: dict[str, str], log: Path) -> bytes:
    return plistlib.dumps(
        {
            "Label": label,
            "ProgramArguments": command,
            "EnvironmentVariables": environment,
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "StandardErrorPath": str(log),
        }
    )


def _path(folder: HubFolder) -> Path:
    name = f"squadbus-{folder.settings.squad}-{fingerprint(str(folder.path), 6)}"
    if sys.platform == "darwin":
        return Path.home() / "Library" / "LaunchAgents" / f"{name}.plist"
    return platformdirs.user_config_path("systemd") / "user" / f"{name}.service"


def _quoted(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("%", "%%") + '"'


def _run(*command: str) -> str | None:
    """Why it failed, if it did."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return None if done.returncode == 0 else done.stderr.strip() or f"exit status {done.returncode}"


def _require(*command: str, undo: Path | None = None) -> None:
    if (why := _run(*command)) is not None:
        if undo is not None:
            undo.unlink()
        raise Refused("no_service_manager", f"`{' '.join(command)}` failed: {why}. `squadbus up --detach` needs none.")
