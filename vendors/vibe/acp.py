"""Mistral Vibe."""

from squadbus.vendors.acp import Profile

ACP = Profile(
    ("vibe-acp",),
    install="uv tool install mistral-vibe",
    login="vibe --setup",
    asking_mode="ask",
    metering="cumulative",
)
