"""How long the browser executor takes over a form: `python -m benchmarks.forms [FIELDS...]`, 20 and 200 by default.

The form has text fields, lists, check boxes and radio buttons in turn. The time includes starting Chromium.
"""

import asyncio
import sys
import time

from examples.six_forms.forms_site import serve
from tests.executor.visiting import visit

OPTIONS = ("Red", "Green", "Blue")


def question(number):
    """Its label, its markup and its answer."""
    label, name = f"Question {number} of the survey", f"q{number}"
    options = "".join(f"<option>{one}</option>" for one in ("", *OPTIONS))
    radios = "".join(f"<label><input type=radio name={name}>{one}</label>" for one in OPTIONS)
    return label, *[
        (f"<label>{label} <input name={name} required></label>", f"Some words, {number}"),
        (f"<label>{label} <select name={name}>{options}</select></label>", "Green"),
        (f"<label><input type=checkbox name={name}>{label}</label>", True),
        (f"<fieldset><legend>{label}</legend>{radios}</fieldset>", "Blue"),
    ][number % 4]


async def measure(site, size):
    questions = list(map(question, range(size)))
    fields = "".join(f"<div>{markup}</div>" for _, markup, _ in questions)
    site.pages["/form"] = f"<form method=post action=/submit/x>{fields}<button>Send</button></form>"
    started, cpu = time.perf_counter(), time.process_time()
    report = await visit(site, {"url": f"{site.url}/form", "answers": {label: one for label, _, one in questions}})
    seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    assert (report.outcome, len(report.values)) == ("READY", size), report.detail
    print(f"{size} fields: {seconds:.1f} s, {seconds / size * 1000:.0f} ms a field; {cpu:.1f} s of the worker's CPU")


if __name__ == "__main__":
    with serve() as running:
        for count in map(int, sys.argv[1:] or (20, 200)):
            asyncio.run(measure(running, count))
