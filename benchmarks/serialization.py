"""msgspec beside pydantic and orjson, on a frame of one message: `python -m benchmarks.serialization`."""

import subprocess
import sys
import time
from typing import Any

import msgspec
import orjson
import pydantic

ROUNDS = 50_000
FRAME = {"squad": "a" * 16, "chain": "c" * 520, "session": "s" * 16, "to": "mail.x.y", "time": 1_800_000_000_000}
WIRE = orjson.dumps(FRAME | {"items": [{"n": 1, "text": "x" * 256, "data": {"run": 7}}]})


def models(base: type) -> Any:
    item = type("Item", (base,), {"__annotations__": {"n": int, "text": str, "data": Any}})
    fields = {name: type(value) for name, value in FRAME.items()}
    return type("Frame", (base,), {"__annotations__": fields | {"items": list[item]}})


def microseconds(call: Any) -> float:
    started = time.process_time()
    for _ in range(ROUNDS):
        call()
    return (time.process_time() - started) / ROUNDS * 1e6


def import_milliseconds(statement: str) -> float:
    timed = f"import time; t = time.process_time(); {statement}; print(time.process_time() - t)"
    return min(float(subprocess.check_output([sys.executable, "-c", timed])) for _ in range(5)) * 1000


if __name__ == "__main__":
    decoder, model = msgspec.json.Decoder(models(msgspec.Struct)), models(pydantic.BaseModel)
    rows = {
        "msgspec": (lambda: msgspec.json.encode(decoder.decode(WIRE)), "import msgspec"),
        "pydantic": (lambda: model.model_validate_json(WIRE).model_dump_json(), "from pydantic import BaseModel"),
        "orjson and pydantic": (
            lambda: orjson.dumps(model.model_validate(orjson.loads(WIRE)).model_dump()),
            "import orjson; from pydantic import BaseModel",
        ),
        "orjson alone, unchecked": (lambda: orjson.dumps(orjson.loads(WIRE)), "import orjson"),
    }
    for name, (both_ways, statement) in rows.items():
        print(f"{name}: {microseconds(both_ways):.1f} µs a frame, {import_milliseconds(statement):.0f} ms to import")
