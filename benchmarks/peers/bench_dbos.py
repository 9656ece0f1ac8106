# DBOS queue on SQLite: DBOSClient enqueues, a worker process runs a workflow with no steps.
# Usage: bench_dbos.py POLL_SECONDS [wal]    (queue and result polling; DBOS's default is 1.0)
import sqlite3
import sys
import time
from pathlib import Path

from dbos import DBOS, DBOSClient

from benchmarks.measure import PAYLOAD, measure_blocking, sandbox, wait_file

if sys.argv[1] == "worker":
    DBOS(config={"name": "bench", "system_database_url": sys.argv[2], "log_level": "ERROR", "enable_otlp": False})

    @DBOS.workflow(name="echo")
    def echo(text):
        return text

    DBOS.launch()
    DBOS.register_queue("q", polling_interval_sec=float(sys.argv[3]))
    Path("ready").touch()
    time.sleep(600)
else:
    poll = float(sys.argv[1])
    with sandbox() as (tmp, spawn):
        url = f"sqlite:///{tmp}/sys.sqlite"
        if "wal" in sys.argv:  # sticks to the file; synchronous stays FULL
            db = sqlite3.connect(f"{tmp}/sys.sqlite")
            db.execute("PRAGMA journal_mode=WAL")
            db.close()
        spawn(sys.executable, __file__, "worker", url, poll)
        wait_file(f"{tmp}/ready")
        time.sleep(1.5)  # the worker discovers new queues by polling
        client = DBOSClient(system_database_url=url)
        measure_blocking(
            lambda: client.enqueue({"workflow_name": "echo", "queue_name": "q"}, PAYLOAD),
            lambda h: h.get_result(polling_interval_sec=poll),
            "dbos " + " ".join(sys.argv[1:]),
            ["dbos"],
            sqlite=sqlite3.sqlite_version,
        )
        client.destroy()
