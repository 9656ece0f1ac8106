import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from squadbus.base.errors import Refused
from squadbus.identity import roots
from squadbus.identity.certificates import certificate, verify_chain
from squadbus.identity.keys import SecretKey

KEYS = [SecretKey(hashlib.sha256(bytes([number])).digest()) for number in range(roots.MAX_ROTATIONS + 2)]


def rotated(times):
    """The squad's public key at each stage, and the handovers."""
    stages, handovers = [KEYS[0].public], []
    for old, new, time in zip(KEYS, KEYS[1:], times, strict=False):
        root, handover = roots.hand_over(stages[-1], old, new, time)
        stages.append(root)
        handovers.append(handover)
    return stages, handovers


@given(st.lists(st.integers(0, 2**53), min_size=1, max_size=4))
def test_each_key_signs_until_the_next_takes_over_and_there_is_no_way_back(times):
    stages, handovers = rotated(times)
    latest = roots.clean_root(stages[-1])
    for number, (key, retired_at) in enumerate(zip(KEYS, [*times, None], strict=False)):
        signer = verify_chain(certificate(key, "hub", "acme", KEYS[-1].public), latest)
        assert (signer.squad, signer.retired_at) == (roots.squad_id(stages[0]), retired_at)
        assert roots.succeeds(latest, stages[number], handovers)
        assert roots.succeeds(stages[number], latest, handovers[:number]) == (retired_at is None)
    assert not roots.succeeds(latest, stages[0], [bytes(64), *handovers[1:]])
    assert not roots.succeeds(latest, stages[0], handovers[:-1])


def test_the_last_rotation_allowed_gives_a_valid_key():
    stages, _ = rotated(range(roots.MAX_ROTATIONS))
    assert roots.clean_root(stages[-1])
    with pytest.raises(Refused, match="too_many_rotations"):
        roots.hand_over(stages[-1], KEYS[-2], KEYS[-1], 99)
