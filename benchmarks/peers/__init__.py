"""What a user would pick instead of squadbus. Each peer runs in an environment of its own, made on first use."""

import os
import subprocess
import sys
from pathlib import Path

from squadbus.hub.run.binaries import REDIS, find_or_fetch

ROOT = Path(__file__).parents[2]
ENVIRONMENTS = ROOT / "build" / "peers"
PACKAGES = {
    "a2a": ["a2a-sdk[http-server,sqlite]", "uvicorn", "httptools"],
    "autogen": ["autogen-ext[grpc]"],
    "celery": ["celery[redis]", "hiredis", "cryptography"],
    "dbos": ["dbos"],
    "slim": ["slim-bindings"],
    "temporal": ["temporalio"],
}


def install(peer):
    folder, uv = ENVIRONMENTS / peer, Path(sys.executable).with_name("uv")
    python = folder / "bin" / "python"
    if not (folder / "installed").exists():
        subprocess.run([uv, "venv", "-q", "--clear", "--python", sys.executable, folder], check=True)
        packages = [*PACKAGES[peer], "uvloop", "psutil"]
        subprocess.run([uv, "pip", "install", "-q", "--compile-bytecode", "--python", python, *packages], check=True)
        if peer == "temporal":
            server = ["micromamba", "create", "-qy", "-p", folder / "server", "-c", "conda-forge", "temporalio-cli"]
            subprocess.run(server, check=True)
        (folder / "installed").touch()
    return python


def command(peer, *arguments):
    """The command line and the environment variables that run one peer's script."""
    path = [find_or_fetch(REDIS).parent, ENVIRONMENTS / "temporal" / "server" / "bin", os.environ["PATH"]]
    variables = {
        "PATH": os.pathsep.join(map(str, path)),
        "PYTHONPATH": str(ROOT),
        "OTEL_INSTRUMENTATION_A2A_SDK_ENABLED": "false",
    }
    return [install(peer), Path(__file__).with_name(f"bench_{peer}.py"), *arguments], os.environ | variables
