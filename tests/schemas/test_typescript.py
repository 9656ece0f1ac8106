"""A second implementation of the wire protocol, against the vectors and a real hub."""

import asyncio
import shutil
import subprocess

import pytest

from schemas.catalog import ROOT
from tests.squad import PATIENCE, eventually, receive, unique

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("typescript") / "example"
    shutil.copytree(ROOT / "examples" / "typescript", folder, ignore=shutil.ignore_patterns("node_modules", "dist"))
    subprocess.run(["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=folder, check=True)
    subprocess.run(["npm", "run", "build"], cwd=folder, check=True)
    return folder


def test_it_agrees_with_the_vectors(example):
    command = ["node", "dist/vectors.js", ROOT / "schemas" / "vectors.json"]
    done = subprocess.run(command, cwd=example, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "frames match" in done.stdout


async def test_it_joins_mails_claims_and_completes(example, squad):
    member = unique("tess")
    async with squad.alice.connect() as alice, squad.alice.connect(unique("planner")) as planner:
        node = await asyncio.create_subprocess_exec(
            "node", "dist/main.js", planner.name, cwd=example, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        try:
            finishing = asyncio.create_task(node.communicate((await alice.invite(member)).code.encode()))
            [message] = await receive(planner)
            assert (message.sender, message.text[:21]) == (f"{member}/shouter", "Hello from TypeScript")
            reply = await message.reply("Grüße 😀")
            done = await (await planner.offer("Say it", batch="shouting")).outcome(PATIENCE)
            printed, _ = await asyncio.wait_for(finishing, PATIENCE)
        finally:
            if node.returncode is None:
                node.kill()
        assert (done.result, done.last_owner, node.returncode) == ("SAY IT", f"{member}/shouter", 0)
        assert f'{planner.name} says "Grüße 😀"' in printed.decode()

        async def is_shown():
            return (await planner.delivery(reply.id)).shown

        await eventually(is_shown)
