"""opencode."""

import json

from squadbus.vendors.acp import Profile

# By default it asks for nothing. What is left allowed here cannot leave the folder, since `external_directory` asks.
ASKING = json.dumps({"*": "ask"} | dict.fromkeys(("read", "glob", "grep", "list", "todowrite"), "allow"))

ACP = Profile(
    ("opencode", "acp"),
    install="npm install -g opencode-ai",
    login="opencode auth login",
    environment={"OPENCODE_PERMISSION": ASKING},
    metering="last_call",
)
