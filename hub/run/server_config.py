"""The settings that nats-server and Redis run with."""

import json
from collections.abc import Sequence
from typing import Any

from squadbus.hub.setup.accounts import Accounts

MAX_PAYLOAD_BYTES = 8 * 1024 * 1024


def nats_config(accounts: Accounts, listen: str, tls: tuple[str, str] | None = None, **cluster: Any) -> str:
    """nats-server reads JSON as well as its own syntax. Its data goes in the folder that it runs in."""
    config: dict[str, Any] = {
        "listen": listen,
        "max_payload": MAX_PAYLOAD_BYTES,
        "max_connections": 100_000,
        "ping_interval": "10s",
        "authorization": {"timeout": 10},  # the default of 2 s turns away a client on a busy machine
        "operator": accounts.operator_jwt(),
        "system_account": accounts.public("system"),
        "resolver": {"type": "full", "dir": "accounts", "interval": "5s" if cluster else "1h"},  # how soon nodes agree
        "resolver_preload": accounts.fixed_jwts(),
        # Without "always", an acknowledged write can wait two minutes for its fsync.
        # Without a limit of ours, all that is stored must fit in 75% of the space that was free at the start.
        "jetstream": {"store_dir": ".", "sync_interval": "always", "max_file_store": 2**60},
        **cluster,
    }
    if tls is not None:
        config["tls"] = {"cert_file": tls[0], "key_file": tls[1], "handshake_first": True, "timeout": 10}
    return json.dumps(config, indent=2, ensure_ascii=False) + "\n"


def cluster_block(name: str, listen: str, routes: Sequence[str]) -> dict[str, Any]:
    cluster = {
        "name": "squadbus",
        "listen": listen,
        "routes": [f"nats-route://{route}" for route in routes],
        "no_advertise": True,
        "tls": {"cert_file": "tls.crt", "key_file": "tls.key", "ca_file": "ca.crt", "timeout": 10},
    }
    return {"server_name": name, "cluster": cluster}


def redis_over_tls(host: str, port: int, password: str) -> str:
    tls = f"tls-port {port}\ntls-cert-file tls.crt\ntls-key-file tls.key\ntls-auth-clients no"
    return f"bind {host}\nport 0\n{tls}\nrequirepass {password}"


def redis_config(listen: str = "port 0\nunixsocket redis.sock\nunixsocketperm 600") -> str:
    """Redis keeps nothing on disk: the ledger rebuilds it. It has no background work worth waking often for."""
    return f'{listen}\nsave ""\nappendonly no\nmaxmemory-policy noeviction\nhz 1\n'
