"""The page's server as a real process, and Chromium to look at it."""

import asyncio
import json
import shutil
import subprocess
from contextlib import asynccontextmanager

import platformdirs
from playwright.async_api import async_playwright

from tests.squad import PATIENCE, SQUADBUS

AXE = "4.11.0"
PHONE = {"viewport": {"width": 390, "height": 844}, "device_scale_factor": 2, "is_mobile": True, "has_touch": True}
WIDE = {"viewport": {"width": 1360, "height": 860}}


@asynccontextmanager
async def served(member, *command, cwd=None):
    """Gives what the command printed first."""
    command = SQUADBUS, *(command or ("web", "--listen", "127.0.0.1:0")), "--json"
    server = await asyncio.create_subprocess_exec(*command, env=member.env, cwd=cwd, stdout=subprocess.PIPE)
    try:
        yield json.loads(await asyncio.wait_for(server.stdout.readline(), PATIENCE))
    finally:
        if server.returncode is None:
            server.terminate()
        assert await server.wait() == 0


@asynccontextmanager
async def chromium():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        try:
            yield browser
        finally:
            await browser.close()


def axe_source():
    folder = platformdirs.user_cache_path("squadbus-tests") / f"axe-core-{AXE}"
    script = folder / "node_modules" / "axe-core" / "axe.min.js"
    if not script.exists():
        flags = "--no-audit", "--no-fund", "--no-package-lock", "--loglevel=error"
        subprocess.run(["npm", "install", "--prefix", folder, *flags, f"axe-core@{AXE}"], check=True)
    return script.read_text()
