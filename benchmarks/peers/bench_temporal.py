# Temporal handoff: client, dev server (SQLite file) and worker in 3 processes.
# Usage: bench_temporal.py workflow|activity [wal] [fast]
#   activity: standalone activity. wal: WAL + synchronous=FULL. fast: lift the transfer queue's poll rate limit.
# The dev server's internal services take random loopback ports; no flag pins them.
import asyncio
import os
import subprocess
import sys
import uuid
from datetime import timedelta
from pathlib import Path

from temporalio import activity, workflow

TIMEOUT = timedelta(seconds=30)


@activity.defn
async def echo(text: str) -> str:
    return text


@workflow.defn(sandboxed=False)
class One:
    @workflow.run
    async def run(self, text: str) -> str:
        return await workflow.execute_activity(echo, text, start_to_close_timeout=TIMEOUT)


async def connect():
    from temporalio.client import Client

    return await Client.connect(f"{HOST}:{PORT}")


async def work():
    from temporalio.worker import Worker

    async with Worker(
        await connect(),
        task_queue="q",
        workflows=[One],
        activities=[echo],
        max_concurrent_activity_task_polls=16,
        max_concurrent_workflow_task_polls=16,
    ):
        Path("ready").touch()
        await asyncio.sleep(600)


async def drive(mode, label):
    client = await connect()

    async def op():
        if mode == "workflow":
            return await client.execute_workflow(One.run, PAYLOAD, id=uuid.uuid4().hex, task_queue="q")
        return await client.execute_activity(
            echo, PAYLOAD, id=uuid.uuid4().hex, task_queue="q", start_to_close_timeout=TIMEOUT
        )

    await measure(
        op, label, ["temporalio"], server=subprocess.check_output(["temporal", "--version"], text=True).strip()
    )


if __name__ == "__main__":
    import time

    import uvloop

    from benchmarks.measure import HOST, PAYLOAD, measure, sandbox, shared_port, wait_file

    PORT = shared_port()
    if sys.argv[1] == "worker":
        uvloop.run(work())
    else:
        os.environ["TEMPORAL_VERSION_CHECK_DISABLED"] = "1"
        flags = [
            f"--dynamic-config-value={v}"
            for v in (
                "frontend.enableServerVersionCheck=false",
                "activity.enableStandalone=true",
                "history.enableChasm=true",
                "matching.numTaskqueueReadPartitions=1",
                "matching.numTaskqueueWritePartitions=1",
            )
        ]
        if "wal" in sys.argv:
            flags += ["--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=FULL"]
        if "fast" in sys.argv:
            flags += ["--dynamic-config-value=history.transferProcessorMaxPollRPS=10000"]
        with sandbox() as (tmp, spawn):
            spawn(
                "temporal",
                "server",
                "start-dev",
                "--headless",
                "--ip",
                HOST,
                "--port",
                PORT,
                "--http-port",
                shared_port("BENCH_HTTP_PORT"),
                "--metrics-port",
                shared_port("BENCH_METRICS_PORT"),
                "--db-filename",
                "t.db",
                "--log-level",
                "error",
                "--disable-config-file",
                *flags,
                port=PORT,
            )
            time.sleep(2)
            spawn(sys.executable, __file__, "worker")
            wait_file(f"{tmp}/ready")
            uvloop.run(drive(sys.argv[1], "temporal " + " ".join(sys.argv[1:])))
