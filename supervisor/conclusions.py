"""Recording what state an agent is in, and deciding who is to hear of it."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from squadbus.base.files import write_json
from squadbus.supervisor.probe import Probe
from squadbus.supervisor.states import PATIENCE_SECONDS, Diagnosis
from squadbus.supervisor.store import Announcement, Store, is_shared

USAGE_NOTE_SECONDS = 60
LAST_WORDS_MAX = 2000
REPORTED = ("state", "detail", "since", "progress_at", "cpu_percent", "memory_mb", "handoffs", "usage", "ended_at_cap")


def conclude(store: Store, probe: Probe, diagnosis: Diagnosis, now: float, *, save: bool) -> None:
    status = probe.status
    # Trouble is the same trouble until it clears, or the agent has got something done in between.
    episode = f"{diagnosis.state} {probe.sessions.latest.progress_at if diagnosis.state == 'at_prompt' else ''}"
    if diagnosis.state != status.state or probe.episode not in (None, episode):
        status.since = now
    probe.episode = episode
    status.state, status.detail, status.quote = diagnosis.state, diagnosis.detail, diagnosis.quote
    if status.state in ("dead", "stalled") and not status.quote:
        status.quote = "".join(probe.last_output()[-1:])
    patience = PATIENCE_SECONDS.get(status.state)
    event = None
    if patience is not None and episode != status.reported and now - status.since >= patience:
        evidence = [diagnosis.quote] if diagnosis.quote else probe.last_output()
        status.reported, event = episode, _announce(probe, "alert", evidence=evidence)
        if status.state == "at_prompt" and probe.hook_report.state == "waiting":
            event.done.append("person")  # Its hooks have put the prompt before its person already.
        else:
            status.alerted = True
    elif patience is None and (status.reported or status.has_ended):
        status.reported, event = None, _announce(probe, "supervision", clears=status.alerted)
        status.alerted = False
    elif patience is None and status.usage != status.noted and now - status.noted_at >= USAGE_NOTE_SECONDS:
        event = _announce(probe, "supervision")
    if event:
        store.post(event)
        status.noted_at, status.noted = now, status.usage
        status.charged_usd = max(status.charged_usd, status.usage.usd if event.is_shared else 0)
    if event or save:
        write_json(probe.folder.status, status)


def _announce(
    probe: Probe, kind: Literal["alert", "supervision"], *, evidence: Sequence[str] = (), clears: bool = False
) -> Announcement:
    record, status = probe.record, probe.status
    report = {name: getattr(status, name) for name in REPORTED}
    report |= {"version": 1, "id": record.id, "vendor": record.vendor, "cwd": record.cwd, "process": record.process}
    report |= {"launched": record.spec is not None, "budget": probe.budget}
    data = dict(msgspec.to_builtins(report), new_usd=max(0, status.usage.usd - status.charged_usd))
    words = None
    # The hooks of a connected agent tell its last words, and the alert on a command that died has them already.
    has_words = status.state in ("exited", "dead") and record.lacks if record.vendor else status.state == "exited"
    if has_words and record.is_headless:
        words = (probe.sessions.last_words() or "\n".join(probe.last_output()))[-LAST_WORDS_MAX:]
    shared = is_shared(record, status)
    return Announcement(kind, status.name, data, list(evidence), shared=shared, clears=clears, last_words=words)
