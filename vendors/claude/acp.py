"""Claude Code, through the protocol's own adapter."""

from squadbus.vendors.acp import Profile

ACP = Profile(
    ("claude-agent-acp",),
    install="npm install -g @agentclientprotocol/claude-agent-acp",
    login="claude /login",
    announces_login=True,
    asking_mode="default",  # It starts in `auto`, which runs commands unasked.
    resumes_cost=True,
    environment={"ENABLE_TOOL_SEARCH": "false"},
)
