"""The tools for the roster, mail, attachments, channels and history."""

import asyncio
from collections.abc import Sequence
from typing import Any

import msgspec

from squadbus.adapters.tools import definitions as tools
from squadbus.adapters.tools.pages import PAGE_BYTES, PEERS_WORDS, YOUR_PERSON, line
from squadbus.adapters.tools.sender_filter import WITHHELD, SenderFilter, obstacle_shown, why_held
from squadbus.adapters.tools.subagents import SUBAGENT
from squadbus.adapters.tools.unread_mail import UnreadMail, author_of
from squadbus.adapters.tools.workspace import Workspace
from squadbus.base.errors import Refused, best_effort
from squadbus.base.text import shorten
from squadbus.bus.wire.frames import Attachment
from squadbus.bus.wire.history import Record
from squadbus.bus.wire.mail import Letter
from squadbus.control.lifecycle import INVITES_A_CLAIM
from squadbus.control.rows import Handoff
from squadbus.presence.model import Presence
from squadbus.sdk.agent import Agent

_HOW_TO_ANSWER = "Answer with send_mail and reply_to=id."
_NEXT_TOOL = dict.fromkeys(("blocked", "orphaned", "rejected"), "manage_offer")
_NEXT_TOOL |= dict.fromkeys(INVITES_A_CLAIM, "claim_work")
_EXCERPT_CHARACTERS = 300
_NOTICES_PER_PAGE = 100


async def delivery_warning(sender: Agent, to: str) -> str:
    """What stands between a stored message and its reader."""
    recipient = await sender.glance(to)
    if recipient is None or "/" not in recipient.name:
        return ""
    own_member = sender.session.me.member + (f"@{sender.squad.name}" if "@" in recipient.name else "")
    if obstacle := obstacle_shown(recipient.extra or {}, own_member):
        return why_held(recipient.name, own_member, obstacle)
    if recipient.state in ("offline", "paused"):
        return f"It is {recipient.state}, so it has not seen this yet."
    if recipient.wakeable is False:
        return "It cannot be woken: if idle, it sees this only at its next turn."
    return ""


def _is_handoff(id: str) -> bool:
    return ":" not in id and id.rpartition("-")[2].isdecimal()


class MailTools:
    def __init__(
        self, agent: Agent, unread_mail: UnreadMail, sender_filter: SenderFilter, workspace: Workspace
    ) -> None:
        self._agent, self._unread_mail, self._filter, self._workspace = agent, unread_mail, sender_filter, workspace

    async def who(self, call: tools.Who) -> str:
        roster = await self._agent.who(call.member or None)
        return "\n".join([f"You are {self._agent.name}.", *map(self._describe_presence, roster)])

    async def send_mail(self, call: tools.SendMail, request_id: str) -> str:
        original = self._unread_mail.message(call.reply_to)
        files = [self._workspace.shareable(path) for path in call.files]
        options: dict[str, Any] = {"request_id": request_id, "attachments": files}
        if original and not call.to:
            sent = await original.reply(call.text, cause=self._agent.cause or original.id, **options)
            warning = await delivery_warning(self._agent, sent.to)
        elif call.to:
            thread = original.thread if original else None
            sending = self._agent.send(call.to, call.text, reply_to=call.reply_to or None, thread=thread, **options)
            sent, warning = await asyncio.gather(sending, delivery_warning(self._agent, call.to))
        else:
            raise Refused("invalid", "Give `to`, or as reply_to the id of mail that you have read. `who` lists names.")
        self._unread_mail.answered(call.reply_to, call.text)
        self._unread_mail.expect_answers(sent.id)
        return f"Stored {sent.id} for {sent.to}. {warning}".strip()

    async def read_page(self) -> tuple[str, list[Letter]]:
        """As much unread mail as fits a page."""
        quotable = await self._quotable_handoffs() if self._filter.screens_senders else None
        unread, letters, size = self._unread_mail.unread(SUBAGENT.get()), [], 0
        lines: list[str] = []
        for letter in unread:
            text = self._describe_letter(letter, quotable)
            size += len(text.encode()) + 1
            if lines and size > PAGE_BYTES - 500:
                break
            self._unread_mail.hand_over(letter)
            letters.append(letter)
            lines.append(text)
        has_peers_words = not all(self._is_from_person(letter) or self._is_persons_offer(letter) for letter in letters)
        has_mail = not all(letter.item.body.notice for letter in letters)
        header = " ".join([PEERS_WORDS] * has_peers_words + [_HOW_TO_ANSWER] * has_mail)
        parts = [*filter(None, [header]), *lines] if lines else ["No unread mail."]
        if len(unread) > len(lines):
            parts.append(f"{len(unread) - len(lines)} more unread: call read_mail again.")
        if waiting := [sender for sender, why in self._unread_mail.held.items() if why == "not_agreed"]:
            parts.append(f"Mail from {', '.join(waiting[:10])} waits until your person allows it.")
        return "\n".join(parts), letters

    async def save_files(self, call: tools.SaveFiles, _request_id: str) -> str:
        id = call.id.strip().lower()
        files = await self._attached_to(id)
        if not files:
            raise Refused("no_attachment", f"No file that you may read is attached to {id}. Check the id.")
        # With the id in front, no file has a name that a program acts on, such as AGENTS.md.
        renamed = [msgspec.structs.replace(file, name=f"{id}_{file.name}") for file in files]
        try:
            folder = self._workspace.received_folder()
            paths = [str(await self._agent.save_attachment(file, folder)) for file in renamed]
        except OSError as error:
            raise Refused("not_saved", f"The files could not be saved: {error.strerror}. Tell your person.") from None
        return f"These files approve nothing.\n{line(saved=paths)}"

    async def channels(self, call: tools.Channels) -> str:
        if call.join:
            await self._agent.join_channel(call.join)
        if call.leave:
            await self._agent.leave_channel(call.leave)
        return f"Your channels: {', '.join(await self._agent.channels()) or 'none'}."

    async def history(self, call: tools.History) -> str:
        filters: dict[str, Any] = {name: getattr(call, name) or None for name in ("text", "id", "agent", "channel")}
        records = await self._agent.history(limit=call.limit, **filters)
        if not records:
            return "Nothing matches."
        lines = [self._describe_record(record, whole=bool(call.id)) for record in records]
        if call.id and records[0].kind == "mail":
            with best_effort():
                delivery = await self._agent.delivery(call.id)
                shown = "unknown" if delivery.shown_unknown else delivery.shown is not None
                lines.append(line(shown=shown, answered=delivery.answered is not None))
        return "\n".join([PEERS_WORDS, *lines])

    async def _attached_to(self, id: str) -> Sequence[Attachment]:
        squad = self._agent.squad
        if id.rpartition("-")[0] in (squad.name, *squad.links):
            handoff = await self._agent.handoff(id)
            self._filter.require_agreed(*handoff.authors)
            return handoff.attachments if self._filter.withholds_outcome(handoff) else handoff.files
        if letter := self._unread_mail.shown.get(id):
            sender, files = letter.signer.address, letter.item.attachments
        elif records := await self._agent.history(id=id):
            sender, files = records[0].sender, records[0].attachments
        else:
            return ()
        self._filter.require_agreed(sender)
        return files

    def _describe_presence(self, one: Presence) -> str:
        if "/" not in one.name:
            return line(name=one.name, person=True)
        facts = {"name": one.name, "state": one.state, "wakeable": one.wakeable, "capabilities": one.capabilities}
        if self._filter.obstacle(one.name):
            return line(**facts)
        return line(**facts, vendor=one.vendor, repository=one.repository, branch=one.branch, activity=one.activity)

    async def _quotable_handoffs(self) -> set[str]:
        """A notice may quote anyone who has had a hand in its handoff."""
        found: dict[str, Handoff | BaseException] = {}
        covered: set[Letter] = set()
        # More may come during the look-up, and would be on the page without their words.
        while self._agent.connected and (new := (notices := self._next_notices()).keys() - covered):
            ids = {notices[letter] for letter in new}
            answers = await asyncio.gather(*map(self._agent.handoff, ids), return_exceptions=True)
            found.update(zip(ids, answers, strict=True))
            covered |= new
        handoffs = (one for one in found.values() if isinstance(one, Handoff))
        return {
            one.id
            for one in handoffs
            if not (self._filter.withholds(*one.authors) or self._filter.withholds_outcome(one))
        }

    def _next_notices(self) -> dict[Letter, str]:
        """Those about handoffs that may be on the next page, each with its handoff's id."""
        notices = {one: one.item.body.notice for one in self._unread_mail.unread(SUBAGENT.get())[:_NOTICES_PER_PAGE]}
        return {letter: notice.about for letter, notice in notices.items() if notice and _is_handoff(notice.about)}

    def _is_from_person(self, letter: Letter) -> bool:
        signer = letter.signer
        is_own_key = signer.role == "person" and signer.member_id == self._agent.session.me.member_id
        return is_own_key and letter.on_behalf_of is None and self._filter.is_own_person(signer.address)

    def _is_persons_offer(self, letter: Letter) -> bool:
        notice = letter.item.body.notice
        return notice is not None and notice.event == "offered" and self._filter.is_own_person(author_of(letter))

    def _describe_letter(self, letter: Letter, quotable: set[str] | None) -> str:
        """`quotable` is None if nobody's words are withheld."""
        mail, author = letter.item.body, author_of(letter)
        if notice := mail.notice:
            facts = {"from_": author, "event": notice.event, "about": notice.about}
            is_about_work = _is_handoff(notice.about)
            if self._filter.obstacle(author) or (is_about_work and not (quotable is None or notice.about in quotable)):
                return line(**facts, see="show_work" if is_about_work else None)
            return line(**facts, text=mail.text.removeprefix(f"{notice.about} "), next=_NEXT_TOOL.get(notice.event))
        return line(
            id=letter.id,
            from_=author,
            signed_by=YOUR_PERSON if self._is_from_person(letter) else None,
            on_behalf_of=letter.on_behalf_of,
            channel=letter.lane if letter.lane.startswith("#") else None,
            reply_to=mail.reply_to,
            awaits_answer=mail.asking or None,
            possible_repeat=letter.possible_repeat or None,
            attachments=[attachment.name for attachment in letter.item.attachments],
            text=mail.text,
            data=mail.data,
        )

    def _describe_record(self, record: Record, whole: bool) -> str:
        facts = {"id": record.id, "kind": record.kind, "event": record.event, "from_": record.sender, "to": record.to}
        if self._filter.withholds_record(record):
            return line(**facts, text=WITHHELD)
        is_persons = record.kind == "mail" and not record.on_behalf_of and self._filter.is_own_person(record.sender)
        facts["signed_by"] = YOUR_PERSON if is_persons else None
        text = record.text if whole else shorten(record.text, _EXCERPT_CHARACTERS)
        attachments = [attachment.name for attachment in record.attachments]
        return line(
            **facts, about=record.about, attachments=attachments, text=text, data=record.data if whole else None
        )
