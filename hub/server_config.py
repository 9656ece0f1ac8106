"""The settings that nats-server and Redis run with."""

import json
from typing import Any

from squadbus.hub.accounts import Accounts

MAX_PAYLOAD_BYTES = 8 * 1024 * 1024


def nats_config(accounts: Accounts, listen: str, data: str = ".") -> str:
    """nats-server reads JSON as well as its own syntax."""
    config: dict[str, Any] = {
        "listen": listen,
        "max_payload": MAX_PAYLOAD_BYTES,
        "max_connections": 100_000,
        "ping_interval": "10s",
        "operator": accounts.operator_jwt(),
        "system_account": accounts.public("system"),
        "resolver": {"type": "full", "dir": f"{data}/accounts"},
        "resolver_preload": accounts.fixed_jwts(),
        # Without "always", an acknowledged write can wait two minutes for its fsync.
        "jetstream": {"store_dir": data, "sync_interval": "always"},
    }
    return json.dumps(config, indent=2) + "\n"


def redis_config(listen: str = "port 0\nunixsocket redis.sock\nunixsocketperm 600") -> str:
    """Redis keeps nothing on disk: the ledger rebuilds it."""
    return f'{listen}\nsave ""\nappendonly no\nmaxmemory-policy noeviction\n'
