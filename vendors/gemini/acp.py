"""Gemini CLI."""

from squadbus.vendors.acp import Profile

ACP = Profile(
    ("gemini", "--acp"),
    install="npm install -g @google/gemini-cli",
    login="gemini",
    asking_mode="default",
    environment={"GEMINI_CLI_TRUST_WORKSPACE": "true"},  # Each worktree is new to it, and it would start no tools.
    command_in_title=True,
)
