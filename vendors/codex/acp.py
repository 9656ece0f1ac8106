"""Codex, through the protocol's own adapter."""

from squadbus.vendors.acp import Profile

ACP = Profile(
    ("codex-acp",),
    install="npm install -g @agentclientprotocol/codex-acp",
    login="codex login",
    asking_mode="read-only",  # In its other modes a model, not a person, reviews what leaves the sandbox.
    notice_words=r"Warning: .*\n\n\Z",
    error_words=(
        r'\{\s*"(type"\s*:\s*"error|error|detail)"|unexpected status \d{3}|exceeded retry limit|stream disconnected'
        r"|You.ve hit your usage limit|Quota exceeded|We.re currently experiencing high demand"
    ),
)
