"""A squad's keys with no hub, and a real git remote."""

import subprocess
import time
from functools import cache

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from squadbus.base.errors import Refused
from squadbus.changes.attestation import seal, verify
from squadbus.changes.findings import Signed
from squadbus.changes.policy import POLICY_PATH, parse_policy
from squadbus.changes.statement import Predicate, state
from squadbus.identity.certificates import Credential, certificate
from squadbus.identity.keys import SecretKey, fingerprint

ROOT = SecretKey(b"r" * 32)
POLICY = 'version = 1\nrepository = "acme/widgets"\nchecks = ["tests"]\n'
ROLES = {
    "rita": {"reviewer"},
    "sam": {"security"},
    "olga": {"ci"},
    "alice": {"operator"},
    "dave": {"reviewer"},
    "max": {"reviewer", "security"},
}


@cache
def credential(address, root=ROOT):
    member, _, agent = address.partition("/")
    hub_key, device_key, key = root.derive("hub"), root.derive(member), root.derive(address)
    hub = Credential.of(hub_key, certificate(root, "hub", "acme", hub_key.public), root.public)
    chain = hub.certify("device", f"{member}.{fingerprint(member, 10)}", device_key.public)
    device = Credential.of(device_key, chain, root.public)
    return Credential.of(key, device.certify("agent", agent, key.public), root.public) if agent else device


def statement(signer, role, commit, verdict="approve", *, policy=POLICY, repository="acme/widgets", age=0, **more):
    digest = parse_policy(policy.encode(), "base").digest
    chain = more.pop("chain", None) or credential(signer).chain
    return state(repository, commit, Predicate(role, verdict, signer, chain, time.time() - age, digest, **more))


def signed(signer, *arguments, revoked=False, filed=False, **options):
    attestation = verify(seal(statement(signer, *arguments, **options), credential(signer)).envelope, ROOT.public)
    member = attestation.signer.member
    return Signed(attestation.statement, member, frozenset(ROLES.get(member, ())), revoked, filed)


def everything(commit, **options):
    """What the policy asks for: authorship, both approvals and the check."""
    return [
        signed("dave/coder", "driver", commit, **options),
        signed("rita/bot", "reviewer", commit, **options),
        signed("sam/bot", "security", commit, **options),
        signed("olga/ci", "ci", commit, check="tests", **options),
    ]


def lookup(records, meanwhile=lambda: None):
    """Evidence for the gate. `meanwhile` runs after the gate has read the head and before it merges."""

    async def find(*_):
        meanwhile()
        return records

    return find


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    done = subprocess.run(["git", "-C", folder, *identity, *arguments], check=True, capture_output=True, text=True)
    return done.stdout.strip()


class Remote:
    """A bare repository with `main` and `integration`, and a working copy that pushes to it."""

    def __init__(self, folder, policy=POLICY):
        self.bare, self.work = folder / "acme" / "widgets.git", folder / "work"
        git(folder, "init", "--bare", "--template=", self.bare)
        git(folder, "init", "-b", "main", "--template=", self.work)
        git(self.work, "remote", "add", "origin", self.bare)
        self.start = self.commit("main", {POLICY_PATH: policy}, onto=None)
        git(self.bare, "branch", "integration", "main")

    def commit(self, branch, files, onto="integration"):
        """Commit on top of `onto`, and force the branch to it."""
        if onto:
            git(self.work, "fetch", "origin", onto)
            git(self.work, "checkout", "--detach", "FETCH_HEAD")
        for name, content in files.items():
            (self.work / name).parent.mkdir(exist_ok=True)
            (self.work / name).write_text(content)
        git(self.work, "add", ".")
        git(self.work, "commit", "-m", f"Change {', '.join(files)}")
        git(self.work, "push", "--force", "origin", f"HEAD:refs/heads/{branch}")
        return self.tip(branch)

    def tip(self, branch):
        return git(self.bare, "rev-parse", branch)


def app_key():
    """A GitHub App's public key, and the private one as GitHub hands it out."""
    key = rsa.generate_private_key(65537, 2048)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    return key.public_key(), key.private_bytes(*form)


async def refusal(attempt):
    with pytest.raises(Refused) as raised:
        await attempt
    return raised.value.code
