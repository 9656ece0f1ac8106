# AGNTCY SLIM point-to-point session: caller -> SLIM node -> echo app and back (3 processes).
# Reliable session (acks and retries), shared-secret identity, no TLS on the links.
# Usage: bench_slim.py plain|mls [nodelay]
#   nodelay: workaround, not a SLIM option: each process sets TCP_NODELAY on its own sockets.
import asyncio
import itertools
import os
import secrets
import socket
import sys
from datetime import timedelta
from pathlib import Path

import psutil
import slim_bindings as slim
import uvloop

from benchmarks.measure import HOST, PAYLOAD, measure, sandbox, shared_port, wait_file

PORT = shared_port()
SECRET = os.environ.setdefault("BENCH_SLIM_SECRET", secrets.token_hex(32))


def nodelay():
    for c in psutil.Process().net_connections("tcp"):
        with socket.socket(fileno=os.dup(c.fd)) as s:
            s.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def service():
    if "nodelay" in sys.argv:  # during warm-up, once everything is connected
        for delay in (1, 2):
            asyncio.get_running_loop().call_later(delay, nodelay)
    slim.uniffi_set_event_loop(asyncio.get_running_loop())
    tracing = slim.new_tracing_config()
    tracing.log_level = "error"
    slim.initialize_with_configs(slim.new_runtime_config(), tracing, [slim.new_service_config()])
    return slim.get_global_service()


async def join(who):
    svc, name = service(), slim.Name("bench", "ns", who)
    conn = await svc.connect_async(slim.new_insecure_client_config(f"http://{HOST}:{PORT}"))
    app = svc.create_app_with_secret(name, SECRET)
    await app.subscribe_async(name, conn)
    return app, conn


async def node():
    await service().run_server_async(slim.new_insecure_server_config(f"{HOST}:{PORT}"))
    await asyncio.sleep(600)


async def echo():
    app, _ = await join("echo")
    Path("ready").touch()
    session = await app.listen_for_session_async(timedelta(seconds=60))
    while True:  # ends by timeout once the caller is silent
        m = await session.get_message_async(timedelta(seconds=90))
        await session.publish_async(m.payload, None, None)


async def drive(mode):
    app, conn = await join("caller")
    peer = slim.Name("bench", "ns", "echo")
    await app.set_route_async(peer, conn)
    mls = slim.MlsSettings(header_integrity_validation_percent=100, max_seen_control_message_ids_size=None)
    session = await app.create_session_and_wait_async(
        slim.SessionConfig(
            session_type=slim.SessionType.POINT_TO_POINT,
            max_retries=5,
            interval=timedelta(seconds=5),
            metadata={},
            mls_settings=mls if mode == "mls" else None,
        ),
        peer,
    )
    waiting, ids = {}, itertools.count()

    async def read():
        while True:
            data = (await session.get_message_async(timedelta(seconds=90))).payload
            waiting.pop(data[:8]).set_result(data[8:].decode())

    reader = asyncio.create_task(read())

    async def op():
        key = next(ids).to_bytes(8, "big")
        waiting[key] = reply = asyncio.get_running_loop().create_future()
        await session.publish_async(key + PAYLOAD.encode(), None, None)
        return await reply

    await measure(op, "slim " + " ".join(sys.argv[1:]), ["slim-bindings"])
    reader.cancel()


if sys.argv[1] in ("node", "echo"):
    uvloop.run({"node": node, "echo": echo}[sys.argv[1]]())
else:
    with sandbox() as (tmp, spawn):
        spawn(sys.executable, __file__, "node", *sys.argv[2:], port=PORT)
        spawn(sys.executable, __file__, "echo", *sys.argv[2:])
        wait_file(f"{tmp}/ready")
        uvloop.run(drive(sys.argv[1]))
