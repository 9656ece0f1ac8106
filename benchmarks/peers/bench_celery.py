# Celery on Redis (broker and result backend), acks_late; client, Redis and worker in separate processes.
# Usage: bench_celery.py prefork|solo [fsync] [signed]
#   fsync: Redis appendonly + appendfsync always.
#   signed: Celery's `auth` serializer, RSA-2048 (tasks only, not results).
import datetime
import subprocess
import sys
from pathlib import Path

from celery import Celery, signals

from benchmarks.measure import HOST, PAYLOAD, measure_blocking, sandbox, shared_port, wait_file

PORT = shared_port()
app = Celery("bench", broker=f"redis://{HOST}:{PORT}/0", backend=f"redis://{HOST}:{PORT}/1")
app.conf.update(
    task_acks_late=True,
    task_reject_on_worker_lost=True,
    worker_prefetch_multiplier=128,
    worker_enable_remote_control=False,
    broker_connection_retry_on_startup=True,
)


@app.task(name="echo")
def echo(text):
    return text


def make_key(folder):
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives import serialization as s
    from cryptography.hazmat.primitives.asymmetric import rsa

    key, now = rsa.generate_private_key(65537, 2048), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "bench")]), datetime.timedelta(days=1)
    cert = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day).sign(key, hashes.SHA256())
    Path(folder, "k.key").write_bytes(key.private_bytes(s.Encoding.PEM, s.PrivateFormat.PKCS8, s.NoEncryption()))
    Path(folder, "c.pem").write_bytes(cert.public_bytes(s.Encoding.PEM))


def sign(folder):
    app.conf.update(
        security_key=f"{folder}/k.key",
        security_certificate=f"{folder}/c.pem",
        security_cert_store=f"{folder}/*.pem",
        task_serializer="auth",
        event_serializer="auth",
        accept_content=["auth"],
        result_accept_content=["json"],
    )
    app.setup_security()


if sys.argv[1] == "worker":
    if "signed" in sys.argv:
        sign(Path.cwd())
    signals.worker_ready.connect(lambda **_: Path("ready").touch(), weak=False)
    app.worker_main(
        [
            "-q",
            "worker",
            "-P",
            sys.argv[2],
            "-c",
            "2" if sys.argv[2] == "prefork" else "1",
            "-l",
            "ERROR",
            "--without-gossip",
            "--without-mingle",
            "--without-heartbeat",
        ]
    )
else:
    with sandbox() as (tmp, spawn):
        aof = ["--appendonly", "yes", "--appendfsync", "always"] if "fsync" in sys.argv else []
        spawn("redis-server", "--bind", HOST, "--port", PORT, "--loglevel", "warning", *aof, port=PORT)
        if "signed" in sys.argv:
            make_key(tmp)
            sign(tmp)
        spawn(sys.executable, __file__, "worker", *sys.argv[1:])
        wait_file(f"{tmp}/ready")
        measure_blocking(
            lambda: echo.delay(PAYLOAD),
            lambda r: r.get(timeout=30, interval=0.001),
            "celery " + " ".join(sys.argv[1:]),
            ["celery", "kombu", "redis"],
            server=subprocess.check_output(["redis-server", "--version"], text=True).split()[2],
        )
