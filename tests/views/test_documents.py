import subprocess

import pytest

from squadbus import Refused
from squadbus.views import documents
from squadbus.views.source import Lookup
from squadbus.work.names import work_name
from tests.squad import unique
from tests.views.working_day import AFTER, BEFORE, commit


async def test_unmerged_work_shows_its_branch_and_what_is_elsewhere_says_so(squad, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commit(tmp_path, BEFORE, "Add invoices")
    batch = unique("lot")
    async with squad.alice.connect(presence=False) as person, squad.alice.connect(unique("coder")) as coder:
        claim = await coder.claim((await person.offer("Round once", batch=batch)).id)
        handoff = await person.handoff(claim.id)
        diff, log = documents.documents_of(Lookup(handoff))
        for document, code in ((diff, "no_diff"), (log, "no_log")):
            with pytest.raises(Refused, match=code):
                await documents.read_text(person, document)
        for branch in (batch, f"{batch}.{work_name(handoff)}"):
            subprocess.run(["git", "checkout", "-qb", f"squadbus/{branch}"], check=True)
        commit(tmp_path, AFTER, "Round once")
        assert "+    return exact.quantize" in await documents.read_text(person, diff)
        await claim.complete()
