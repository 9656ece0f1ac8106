"""Qwen Code."""

from squadbus.vendors.acp import Profile

ACP = Profile(
    ("qwen", "--acp"),
    install="npm install -g @qwen-code/qwen-code",
    login="qwen",
    asking_mode="default",  # It starts in `auto`, where a model decides.
    metering="chunks",
)
