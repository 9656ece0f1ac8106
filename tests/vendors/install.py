"""Pinned vendor programs and the Node.js that runs them, each installed once into the user's cache folder."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

import platformdirs

NODE = "24"  # Under Node.js 20, npm silently picks far older releases of several packages.
NPM_PACKAGES = {
    "claude": "@anthropic-ai/claude-code@2.1.358",
    "claude-acp": "@agentclientprotocol/claude-agent-acp@0.117.1",
    "cline": "cline@3.0.76",
    "codex": "@openai/codex@0.177.4",
    "codex-acp": "@agentclientprotocol/codex-acp@2.14.1",
    "copilot": "@github/copilot@1.0.102",
    "gemini": "@google/gemini-cli@0.72.0",
    "kilo": "@kilocode/cli-linux-x64@7.7.9",
    "kimi": "@moonshot-ai/kimi-code@2.11.1",
    "opencode": "opencode-ai@1.19.5",
    "qwen": "@qwen-code/qwen-code@0.24.4",
}
VIBE = "3.0.2"
PROGRAMS = (*NPM_PACKAGES, "vibe")
VENDORS = ("claude", "codex", "gemini", "opencode")  # Those that every sandbox points at a scripted model.


def node():
    """The folder that holds `node` and `npm`."""

    def create(prefix):
        command = ["micromamba", "create", "-q", "-y", "-p", prefix / "env", "-c", "conda-forge", f"nodejs={NODE}"]
        subprocess.run(command, check=True)

    return _once(f"node-{NODE}", create) / "env" / "bin"


def install(name):
    """The folder that holds this program's command. Put `node()` on PATH beside it."""
    if name == "vibe":
        return _once(f"vibe-{VIBE}", _install_vibe) / "env" / "bin"
    package = NPM_PACKAGES[name]

    def from_npm(prefix):
        flags = ["--no-audit", "--no-fund", "--no-package-lock", "--loglevel=error"]
        environment = os.environ | {"PATH": f"{node()}{os.pathsep}{os.environ['PATH']}"}
        subprocess.run(["npm", "install", "--prefix", prefix, *flags, package], env=environment, check=True)

    package_name, _, version = package.rpartition("@")
    modules = _once(f"{name}-{version}", from_npm) / "node_modules"
    return modules / package_name / "bin" if name == "kilo" else modules / ".bin"  # Kilo's build declares no command.


def _install_vibe(prefix):
    """It needs a newer Python than squadbus does."""
    create = ["micromamba", "create", "-q", "-y", "-p", prefix / "python", "-c", "conda-forge", "python=3.12"]
    subprocess.run(create, check=True)
    uv = Path(sys.executable).with_name("uv")
    subprocess.run([uv, "venv", "-q", "--clear", "--python", prefix / "python/bin/python", prefix / "venv"], check=True)
    pip = [uv, "pip", "install", "-q", "--compile-bytecode", "--python", prefix / "venv/bin/python"]
    subprocess.run([*pip, f"mistral-vibe=={VIBE}"], check=True)
    (prefix / "env/bin").mkdir(parents=True, exist_ok=True)
    (prefix / "env/bin/vibe-acp").symlink_to(prefix / "venv/bin/vibe-acp")  # alone, so that its Python is not on PATH


def _once(name, fill):
    prefix = platformdirs.user_cache_path("squadbus-tests") / name
    prefix.mkdir(parents=True, exist_ok=True)
    with (prefix / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "installed").exists():
            fill(prefix)
            (prefix / "installed").touch()
    return prefix


if __name__ == "__main__":
    for wanted in sys.argv[1:] or PROGRAMS:
        print(install(wanted), flush=True)
