"""opencode."""

import json

from squadbus.vendors.acp import Profile

# By default it asks for nothing. What is left allowed here cannot leave the folder, since `external_directory` asks.
# Tools are named as well as "*", so that these replace a person's own rules for them.
_ASKED, _ALLOWED = (
    ("*", "bash", "edit", "webfetch", "external_directory"),
    ("read", "glob", "grep", "list", "todowrite"),
)
ASKING = json.dumps(dict.fromkeys(_ASKED, "ask") | dict.fromkeys(_ALLOWED, "allow"))

ACP = Profile(
    ("opencode", "acp"),
    install="npm install -g opencode-ai",
    login="opencode auth login",
    environment={"OPENCODE_PERMISSION": ASKING},
    metering="last_call",
)
