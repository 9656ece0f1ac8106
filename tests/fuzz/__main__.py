"""Fuzzes one parser with atheris: `python -m tests.fuzz frame|command|invite [-max_total_time=60 ...]`.

The options are libFuzzer's. An input that finds a fault is written to found/, where the tests run it from then on.
"""

import random
import sys
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["squadbus"]):
    from tests.fuzz.inputs import seeds, with_awkward_value
    from tests.fuzz.targets import TARGETS

target, options = sys.argv[1], sys.argv[2:]
starts = seeds(target)


def mutate(data, max_size, seed):
    dice = random.Random(seed)
    lines = data.split(b"\n") if target == "command" else [data]
    chosen, kept = dice.randrange(len(lines)), int(target == "command")
    if kept and dice.random() < 0.3:
        lines.insert(chosen + dice.randrange(2), dice.choice(starts))
        return b"\n".join(lines)[:max_size]
    if dice.random() < 0.7:
        with suppress(ValueError, RecursionError):
            lines[chosen] = lines[chosen][:kept] + with_awkward_value(lines[chosen][kept:], dice)
            return b"\n".join(lines)[:max_size]
    return atheris.Mutate(data, max_size)


corpus, found = Path("build", "fuzz", target), Path(__file__).with_name("found") / target
for folder in (corpus, found):
    folder.mkdir(parents=True, exist_ok=True)
for number, start in enumerate(starts):
    (corpus / f"seed-{number}").write_bytes(start)
defaults = ["-max_total_time=60", "-max_len=8192", "-len_control=0", "-timeout=20", f"-artifact_prefix={found}/"]
atheris.Setup([sys.argv[0], str(corpus), *defaults, *options], TARGETS[target], custom_mutator=mutate)
atheris.Fuzz()
