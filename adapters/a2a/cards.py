"""What is published, and its Agent Card."""

from importlib.metadata import version
from typing import Literal, NamedTuple

from a2a import types

_MODES = ["text/plain", "application/json", "*/*"]
_BINDINGS = (("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3"))


class Target(NamedTuple):
    """Whom an endpoint's tasks are offered to."""

    kind: Literal["agents", "capabilities"]
    name: str
    description: str = ""

    @property
    def path(self) -> str:
        return f"/{self.kind}/{self.name}"

    @property
    def terms(self) -> dict[str, str]:
        return {"to" if self.kind == "agents" else "capability": self.name}


def card_of(target: Target, base_url: str) -> types.AgentCard:
    worker = target.name if target.kind == "agents" else f"an agent with the capability {target.name}"
    description = target.description or f"Each task is done by {worker}, in a squadbus squad."
    bearer = types.HTTPAuthSecurityScheme(scheme="Bearer", description="A token from the gateway's operator")
    return types.AgentCard(
        name=target.name,
        description=description,
        version=version("squadbus"),
        supported_interfaces=[
            types.AgentInterface(url=base_url + target.path, protocol_binding=binding, protocol_version=protocol)
            for binding, protocol in _BINDINGS
        ],
        capabilities=types.AgentCapabilities(streaming=True, push_notifications=False),
        security_schemes={"token": types.SecurityScheme(http_auth_security_scheme=bearer)},
        security_requirements=[types.SecurityRequirement(schemes={"token": types.StringList()})],
        default_input_modes=_MODES,
        default_output_modes=_MODES,
        skills=[types.AgentSkill(id=target.name, name=target.name, description=description, tags=[target.name])],
    )
