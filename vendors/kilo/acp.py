"""Kilo, a fork of opencode."""

from squadbus.vendors.acp import Profile
from squadbus.vendors.opencode.acp import ASKING

ACP = Profile(
    ("kilo", "acp"),
    install="npm install -g @kilocode/cli",
    login="kilo auth login",
    environment={"KILO_PERMISSION": ASKING},
    metering="last_call",
)
