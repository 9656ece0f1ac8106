"""The pinned vendor CLIs, installed once from npm into the user's cache folder."""

import fcntl
import subprocess
from pathlib import Path

import platformdirs

PACKAGES = {
    "claude": "@anthropic-ai/claude-code@2.1.358",
    "codex": "@openai/codex@0.177.4",
    "gemini": "@google/gemini-cli@0.72.0",
    "opencode": "opencode-ai@1.19.5",
}
VENDORS = tuple(PACKAGES)


def install(vendor):
    """Return the folder that holds this vendor's command, installing it first if need be."""
    package = PACKAGES[vendor]
    prefix = platformdirs.user_cache_path("squadbus-tests") / f"{vendor}-{package.rpartition('@')[2]}"
    prefix.mkdir(parents=True, exist_ok=True)
    with Path(prefix, "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "installed").exists():
            flags = ["--no-audit", "--no-fund", "--no-package-lock", "--loglevel=error"]
            subprocess.run(["npm", "install", "--prefix", prefix, *flags, package], check=True)
            (prefix / "installed").touch()
    return prefix / "node_modules" / ".bin"


if __name__ == "__main__":
    for name in VENDORS:
        print(install(name))
