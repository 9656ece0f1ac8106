"""Kimi Code."""

from squadbus.vendors.acp import Profile

ACP = Profile(
    ("kimi", "acp"), install="npm install -g @moonshot-ai/kimi-code", login="kimi login", asking_mode="default"
)
