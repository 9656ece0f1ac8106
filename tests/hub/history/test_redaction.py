import asyncio
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from squadbus import Refused
from squadbus.base.text import shorten
from squadbus.control.handoff_actions import Show
from squadbus.hub.history.masking import Secret
from tests.squad import receive, unread

SECRET = "zq7hunter2xk9swordfish"
MASKED = "*" * len(SECRET)


def files_holding(squad, text):
    files = (path for path in squad.folder.path.rglob("*") if path.is_file())
    return [path for path in files if text.encode() in path.read_bytes()]


async def test_a_secret_is_erased_everywhere_and_the_rest_still_works(own_squad):
    alice = own_squad.alice
    async with alice.connect() as operator, alice.connect("planner") as planner, alice.connect("coder") as coder:
        await planner.send("coder", f"The key is {SECRET}.", data={SECRET: [SECRET]})
        await planner.send("#ops", f"Use {SECRET}")
        await planner.note("review", f"Saw {SECRET}")
        await planner.request_approval(f"Log in with {SECRET}")
        done = await planner.offer("x" * 88 + SECRET, text=f"Use {SECRET}", to="coder")
        await (await coder.claim(done.id)).complete(f"Used {SECRET}")
        still_open = await planner.offer("Deploy", text=f"With {SECRET}", data={"token": SECRET})
        claim = await coder.claim(still_open.id)
        before = await operator.history(text=SECRET)
        assert len(before) == 7 and files_holding(own_squad, SECRET)
        assert (await operator.redact(SECRET, dry_run=True)).ledger_records >= 4
        assert await operator.history(text=SECRET) == before

        await operator.redact(SECRET)

        assert await operator.history(text=SECRET) == []
        for old in before:
            (new,) = await operator.history(id=old.id)
            assert (new.time, new.sender, new.redacted) == (old.time, old.sender, True)
        assert (await operator.history(channel="ops"))[0].text == f"Use {MASKED}"
        assert (await operator.do(Show(still_open.id))).text == f"With {MASKED}"
        await claim.complete("Deployed")
        assert (await still_open.outcome()).result == "Deployed"
        verdict = await operator.verify()
        assert verdict.problems == [] and verdict.redacted_frames >= 7 and verdict.decisions
        assert len(await operator.history(kind="redaction")) == 1

    own_squad.down()
    assert files_holding(own_squad, SECRET[:8]) == []
    shutil.rmtree(own_squad.folder.indexes)
    own_squad.up()
    async with alice.connect() as operator:
        assert (await operator.do(Show(done.id))).result == f"Used {MASKED}"
        assert (await operator.verify()).ok


async def test_unread_mail_in_the_same_frame_arrives_once_from_its_own_sender(own_squad):
    bob, second = await own_squad.member("bob"), "another-secret-0042"
    texts = ["one", f"two {SECRET}", f"three {second}"]

    async def send_in_one_frame(to):
        await planner.session.directory.find("bob/away", "alice")
        return [sent.id for sent in await asyncio.gather(*(planner.send(to, text) for text in texts))]

    async with (
        own_squad.alice.connect() as operator,
        own_squad.alice.connect("planner") as planner,
        bob.connect("ahead") as ahead,
    ):
        async with bob.connect("away") as away, bob.connect("finished") as finished:
            for reader in (away, finished):
                await reader.join_channel("ops")
            direct, posted = await send_in_one_frame("bob/away"), await send_in_one_frame("#ops")
            await planner.send("bob/away", "later")
            await receive(finished, 3)
        await planner.session.directory.find("bob/ahead", "alice")
        await send_in_one_frame("bob/ahead")
        await receive(ahead)

        redacted = await operator.redact(SECRET)
        assert (redacted.frames, redacted.reissued) == (3, 8)
        await operator.redact(second)

        masked = ["one", f"two {MASKED}", f"three {'*' * len(second)}"]
        await (await ahead.mailbox()).catch_up()
        assert [message.text for message in await unread(ahead)] == masked[1:]
        assert (await planner.delivery(direct[0])).shown is None
        async with bob.connect("away") as away, bob.connect("finished") as finished:
            arrived = [message for message in await unread(away) if message.text != "later"]
            assert sorted((message.id, message.text, message.sender) for message in arrived) == sorted(
                (id, text, "alice/planner") for id, text in zip(direct + posted, masked * 2, strict=True)
            )
            assert await unread(finished) == []
        assert (await planner.delivery(direct[0])).shown is not None
        assert [record.text for record in await operator.history(channel="ops")] == masked
        assert (await operator.verify()).problems == []
    own_squad.down()
    assert files_holding(own_squad, SECRET) == files_holding(own_squad, second) == []


async def test_the_command_redacts_one_message_and_refuses_what_it_must(own_squad):
    alice, bob = own_squad.alice, await own_squad.member("bob-the-builder")
    async with alice.connect() as operator, alice.connect("helper") as helper, bob.connect() as member:
        sent, _ = await asyncio.gather(member.send("alice", "pin 4711zz", data=[1]), member.send("alice", "Keep me"))
        for asker, code, secret in [
            (member, "not_operator", SECRET),
            (helper, "not_operator", SECRET),
            (operator, "invalid", "pin"),
            (operator, "nothing_to_redact", SECRET),
            (operator, "not_free_text", "bob-the-builder"),
        ]:
            with pytest.raises(Refused, match=code):
                await asker.redact(secret)
    assert alice.run("redact", "--dry-run", input="pin 4711zz\n").stdout.startswith("Frames that hold it: 1,")
    assert alice.json("redact", sent.id) == [{"frames": 1, "ledger_records": 0, "reissued": 2}]
    assert [message["text"] for message in alice.json("inbox")] == ["********", "Keep me"]
    own_squad.down()
    assert files_holding(own_squad, "4711zz") == []


@given(
    st.text("ab…*", max_size=12), st.text("abc", min_size=8, max_size=12), st.text("ab", max_size=5), st.integers(2, 30)
)
def test_masking_keeps_the_length_and_leaves_no_more_than_three_characters_of_a_quotation(before, secret, after, most):
    text = f"{before} {secret} {after}"
    masked, quoted = Secret(secret).mask(text), Secret(secret).mask(shorten(text, most))
    assert len(masked) == len(text) and secret not in masked
    if secret not in before:
        assert len(quoted[len(before) + 1 :][: len(secret)].strip("*…")) <= 3
