"""What is published, and its Agent Card."""

from importlib.metadata import version
from typing import Any, Literal, NamedTuple

from a2a import types
from a2a.utils.signing import create_agent_card_signer
from jwt import PyJWK

from squadbus.identity.certificates import Credential
from squadbus.identity.home import Home
from squadbus.identity.keys import to_text

KEYS_PATH = "/.well-known/jwks.json"
_GATEWAY = "a2a-gateway"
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


def signer_of(target: Target, home: Home) -> Credential:
    """This device can sign only as its own member's agents. For anything else, the gateway signs as itself."""
    member, _, agent = target.name.partition("/")
    return home.credential(agent if agent and member == home.device.member else _GATEWAY)


def public_key(signer: Credential) -> dict[str, str]:
    """As a JSON Web Key."""
    return {"kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "kid": signer.signer.key_ids[-1], "x": signer.key.public}


def signed_card(target: Target, base_url: str, signer: Credential) -> types.AgentCard:
    """The header's `chain` leads from the squad's public key to the signer."""
    key = public_key(signer)
    header: Any = {"alg": "EdDSA", "typ": "JOSE", "kid": key["kid"], "jku": base_url + KEYS_PATH, "chain": signer.chain}
    return create_agent_card_signer(PyJWK(key | {"d": to_text(signer.key.seed)}), header)(card_of(target, base_url))
