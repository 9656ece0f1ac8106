"""The tools for handoffs. Fences and renewals stay here, so the model never handles them."""

import asyncio
import re
import time
from collections.abc import Iterable
from typing import Any

from squadbus.adapters.tools import definitions as tools
from squadbus.adapters.tools.mail_tools import delivery_warning
from squadbus.adapters.tools.pages import PEERS_WORDS, YOUR_PERSON, fields, line
from squadbus.adapters.tools.sender_filter import WITHHELD, SenderFilter
from squadbus.adapters.tools.subagents import SUBAGENT
from squadbus.adapters.tools.unread_mail import UnreadMail
from squadbus.adapters.tools.workspace import Workspace
from squadbus.base.errors import Refused, best_effort
from squadbus.control.citations import HASHES, split_citation
from squadbus.control.governance_actions import Job
from squadbus.control.lifecycle import state_in_words
from squadbus.control.rows import Evidence, Handoff
from squadbus.control.squad_actions import Brief
from squadbus.sdk.agent import Agent
from squadbus.sdk.claims import Claim

_CONFIRM_SECONDS = 3
_BOARD_ROWS = 500
_COMMIT = 12  # characters of a digest
_DIFF, _DIFF_BYTES = "changes.diff", 40_000
_SHOWN_TERMS = ("last_owner", "to", "batch", "waits_for", "evidence", "checker", "title", "text", "data")


class WorkTools:
    def __init__(
        self, agent: Agent, unread_mail: UnreadMail, sender_filter: SenderFilter, workspace: Workspace
    ) -> None:
        self.claims: dict[str, Claim] = {}
        self._agent, self._unread_mail, self._filter, self._workspace = agent, unread_mail, sender_filter, workspace
        self._claimed_by: dict[str, str | None] = {}  # handoff -> the subagent that claimed it
        self._transferring: set[str] = set()
        self._parent_told: set[str] = set()  # of these losses of its subagents
        self._in_doubt: set[str] = set()  # the model has been told that these could not be renewed

    @property
    def owned(self) -> list[str]:
        return [id for id, claim in self.claims.items() if claim.loss is None]

    async def adopt(self) -> None:
        """Takes up what this agent owns from before a restart, or claimed with the command line."""
        self.claims |= {claim.id: claim for claim in await self._agent.claims(**self._filter.claim_filter())}

    async def take_losses(self, subagent: str | None) -> str | None:
        """Word of each claim that is lost or cannot be confirmed, given once."""
        self._in_doubt -= {id for id, claim in self.claims.items() if claim.held}
        claims = [claim for claim in self.claims.values() if self._claimed_by.get(claim.id) == subagent]
        unsure = [claim for claim in claims if not (claim.held or claim.loss or claim.id in self._in_doubt)]
        if unsure:
            with best_effort():
                async with asyncio.timeout(_CONFIRM_SECONDS):
                    await asyncio.gather(*(claim.renew() for claim in unsure), return_exceptions=True)
        doubted = [claim.id for claim in unsure if not (claim.held or claim.loss)]
        gone = [claim.id for claim in claims if claim.loss]
        lost = [id for id in gone if id not in self._transferring]
        self._in_doubt.update(doubted)
        if subagent is None:  # The parent may be carrying on with what a subagent claimed.
            lost += self._take_subagents_losses()
        for id in gone:
            self._forget(id)
        words = []
        if lost:
            words.append(
                f"You no longer own handoff {', '.join(lost)}. Stop work on it, or try claim_work with its id."
            )
        if doubted:
            words.append(
                f"Your claim on {', '.join(doubted)} cannot be renewed, as the hub is silent. You may lose it."
            )
        return " ".join(words) or None

    async def status(self, call: tools.Status) -> str:
        if call.board:
            return await self._board(call.batch or None)
        status = await self._agent.status(call.batch or None, **self._filter.claim_filter())
        owns, next_, to_check = await asyncio.gather(*map(self._briefs, (status.owns, status.next, status.decide)))
        return line(
            me=status.me,
            unread=len(self._unread_mail.unread()) or None,
            paused=[f"{pause.scope} by {pause.by}" for pause in status.paused],
            owns=owns,
            next=next_,
            stuck=[f"{brief.id} ({brief.state})" for brief in status.stuck],
            waits=[" ".join(filter(None, (brief.id, brief.note))) for brief in status.waits],
            to_check=to_check,
            reserved=[f"{brief.id} {brief.title}" for brief in status.holds],
            counts=status.counts,
            more=status.more,
        )

    async def offer_work(self, call: tools.OfferWork, request_id: str) -> str:
        terms: dict[str, Any] = {
            name: getattr(call, name) or None for name in ("to", "capability", "deadline", "checker")
        }
        terms |= {name: getattr(call, name) for name in ("priority", "approval", "evidence")}
        files = [self._workspace.shareable(path) for path in call.files]
        # A claim shows what it builds on, so a gateway's caller may name only handoffs that it can see.
        named = {id.casefold() for id in (*call.after, *(id for task in call.tasks for id in task.after))}
        named -= {task.key.casefold() for task in call.tasks}
        await asyncio.gather(*(self._agent.handoff(id) for id in named if re.search(r"-\d+\s*$", id)))
        if call.tasks and call.batch:
            jobs = [
                Job(
                    task.title,
                    "\n\n".join(filter(None, (call.text, task.text))),
                    key=task.key or None,
                    after=call.after + task.after,
                    files=tuple(map(str, files)),
                    **terms,
                )
                for task in call.tasks
            ]
            ids = (await self._agent.offer_batch(call.batch, jobs, request_id=request_id)).ids
        elif call.title and not call.tasks:
            terms |= {"batch": call.batch or None, "after": call.after, "attachments": files}
            ids = ((await self._agent.offer(call.title, call.text, request_id=request_id, **terms)).id,)
        else:
            raise Refused("invalid", "Give `title` for one handoff, or `tasks` and a name for their `batch`.")
        for id in ids:
            self._unread_mail.expect_answers(id)
        warning = await delivery_warning(self._agent, call.to) if call.to else ""
        return f"Offered {', '.join(ids)}. Results will come as mail. {warning}".strip()

    async def claim_work(self, call: tools.ClaimWork, request_id: str) -> str:
        wait, batch = min(call.wait, tools.MAX_WAIT_SECONDS), call.batch or None
        if call.id in self.owned:
            claim = await self._claim(call.id)
        else:
            claim = await self._claim_from_allowed(call.id or None, batch, wait, request_id)
        self._filter.require_agreed(*claim.grant.authors)
        self._forget(claim.id)
        self.claims[claim.id], self._claimed_by[claim.id] = claim, SUBAGENT.get()
        self._unread_mail.expect_answers(claim.id)
        is_persons = self._filter.is_own_person(*claim.grant.authors)
        described = line(
            from_=claim.offerer,
            signed_by=YOUR_PERSON if is_persons else None,
            id=claim.id,
            batch=None if batch else claim.batch,
            title=claim.title,
            text=claim.text,
            data=claim.data,
            evidence_required=claim.grant.evidence,
            checker=claim.grant.checker,
            deadline=_moment(claim.grant.deadline),
            attachments=[attachment.name for attachment in claim.attachments],
            builds_on=[
                fields(
                    id=one.id,
                    by=one.by,
                    result=one.result,
                    branch=one.branch,
                    commits=[commit[:_COMMIT] for commit in one.commits],
                )
                for one in claim.predecessors
            ],
        )
        warning = "" if is_persons and not claim.predecessors else f" {PEERS_WORDS}"
        return f"You own {claim.id}; call finish_work when you stop.{warning}\n{described}"

    async def finish_work(self, call: tools.FinishWork, request_id: str) -> str:
        claim = await self._claim(call.id.strip().lower())
        if call.outcome != "done" and (call.evidence or call.files):
            raise Refused("invalid", "Evidence and files go only with the outcome done. Use send_mail for them.")
        match call.outcome:
            case "progress":
                await claim.progress(call.text)
                return f"Noted. You still own {claim.id}."
            case "transfer":
                if not call.to:
                    raise Refused("invalid", "Give `to`, the agent that should take over.")
                await claim.transfer(call.to, request_id=request_id)
                self._transferring.add(claim.id)
                return f"You own {claim.id} until {call.to} claims it."
            case "blocked":
                if not call.text:
                    raise Refused("invalid", "Give `text`, saying what blocks it.")
                moved = await claim.block(call.text, request_id=request_id)
            case "release":
                moved = await claim.release(call.text, request_id=request_id)
            case "done":
                moved = await claim.complete(
                    call.text,
                    evidence=[self._confined(citation) for citation in call.evidence],
                    attachments=[self._workspace.shareable(path) for path in call.files],
                    folder=str(self._workspace.folder),
                    request_id=request_id,
                )
        self._forget(claim.id)
        return f"{moved.id} is {state_in_words(moved.state, claim.grant.checker)}."

    async def show_work(self, call: tools.ShowWork) -> str:
        handoff = await self._agent.handoff(call.id)
        facts = {
            "id": handoff.id,
            "state": state_in_words(handoff.state, handoff.checker),
            "from_": handoff.offerer,
            "owner": handoff.owner,
        }
        if self._filter.withholds(*handoff.authors):
            return line(**facts, text=WITHHELD)
        outcome = {
            "attachments": [attachment.name for attachment in handoff.files],
            "result": handoff.result,
            "result_data": handoff.result_data,
            "progress": handoff.progress if handoff.state == "claimed" else None,
            "review": handoff.review,
            "branch": handoff.branch,
            "proof": [_cited(one) for one in handoff.current_proof],
            "proof_of_earlier_claims": [_cited(one) for one in handoff.proof if one not in handoff.current_proof],
            "diff": await self._diff(handoff),
        }
        if self._filter.withholds_outcome(handoff):
            outcome = {"attachments": [attachment.name for attachment in handoff.attachments], "result": WITHHELD}
        terms = {name: getattr(handoff, name) for name in _SHOWN_TERMS}
        if self._filter.is_own_person(*handoff.authors) and not (handoff.owner or handoff.last_owner or handoff.result):
            return line(**facts, signed_by=YOUR_PERSON, **terms, **outcome)
        return f"{PEERS_WORDS}\n{line(**facts, **terms, **outcome)}"

    async def manage_offer(self, call: tools.ManageOffer, request_id: str) -> str:
        if call.action == "cancel":
            moved = await self._agent.cancel(call.id, call.text, request_id=request_id)
        elif call.action == "retry":
            moved = await self._agent.retry(call.id, to=call.to or None, text=call.text, request_id=request_id)
        else:
            moved = await self._agent.amend(call.id, text=call.text or None, to=call.to or None, request_id=request_id)
        return f"{moved.id} is {state_in_words(moved.state)}."

    async def _board(self, batch: str | None) -> str:
        rows = []
        async for one in self._agent.handoffs(batch=batch, open=batch is None):
            words = {"title": WITHHELD}
            if not self._filter.withholds(*one.authors):
                note = {"claimed": one.progress, "blocked": one.result, "orphaned": one.result}.get(one.state, "")
                words = {"title": one.title, "note": "" if self._filter.withholds_outcome(one) else note}
            state = "to check" if one.state == "unproven" else "untaken" if one.untaken_since else one.state
            rows.append(line(id=one.id, state=state, by=one.owner or one.last_owner, after=one.waits_for, **words))
            if len(rows) == _BOARD_ROWS:
                return "\n".join([PEERS_WORDS, *rows, "There may be more. Name a batch."])
        return "\n".join([PEERS_WORDS, *rows]) if rows else "There are no handoffs."

    async def _diff(self, handoff: Handoff) -> str | None:
        file = next((one for one in handoff.result_attachments if one.name == _DIFF), None)
        if file is None or (handoff.state, handoff.checker) != ("unproven", self._agent.name):
            return None
        if file.size > _DIFF_BYTES:
            return f"It is long. Call save_files, and read {_DIFF}."
        return b"".join([chunk async for chunk in self._agent.read_attachment(file)]).decode(errors="replace")

    def _take_subagents_losses(self) -> list[str]:
        claims = [claim for id, claim in self.claims.items() if claim.loss and self._claimed_by.get(id)]
        lost = [claim.id for claim in claims if claim.id not in self._transferring | self._parent_told]
        self._parent_told.update(lost)
        return lost

    async def _claim(self, id: str) -> Claim:
        if id not in self.claims:
            await self.adopt()
        if id not in self.claims:
            raise Refused("not_owner", f"You do not own {id}. Call status to see what you own, or claim_work first.")
        if SUBAGENT.get() not in (None, self._claimed_by.get(id)):
            raise Refused("already_claimed", f"Your parent agent or another subagent owns {id}. Report to your parent.")
        return self.claims[id]

    def _confined(self, citation: str) -> str:
        kind, reference = split_citation(citation)
        if kind in HASHES and HASHES[kind].fullmatch(reference):
            return citation
        self._workspace.require_folder()
        return citation if kind == "commit" else f"{kind}:{self._workspace.shareable(reference)}"

    def _forget(self, id: str) -> None:
        self.claims.pop(id, None)
        self._claimed_by.pop(id, None)
        self._transferring.discard(id)
        self._parent_told.discard(id)
        self._in_doubt.discard(id)

    async def _claim_from_allowed(self, id: str | None, batch: str | None, wait: float, request_id: str) -> Claim:
        first_contact = self._unread_mail.first_contact
        allowed = self._filter.claim_filter()
        if batch and not id:
            with best_effort():
                await self._agent.ask_for_work(batch, **allowed)
        try:
            claim = await self._agent.claim(id, batch=batch, wait=wait, request_id=request_id, **allowed)
        except Refused as refusal:
            if refusal.code == "nothing_to_claim":
                await first_contact.ask_about_offers(batch)
                if batch:
                    raise Refused(
                        refusal.code, f"Nothing in {batch} is open to you. Mail will say when there is."
                    ) from None
            elif refusal.code == "filtered_out" and id:
                authors = (await self._agent.handoff(id)).authors
                for author in authors:
                    first_contact.ask(author)
                self._filter.require_agreed(*authors)
            raise
        if self._filter.withholds(*claim.grant.authors):  # That member was shut out during the wait.
            await claim.release("Its person has not allowed this member's work.")
        return claim

    async def _briefs(self, briefs: Iterable[Brief]) -> list[str]:
        return await asyncio.gather(*map(self._brief, briefs))

    async def _brief(self, brief: Brief) -> str:
        if self._filter.screens_senders and self._filter.withholds(*(await self._agent.handoff(brief.id)).authors):
            return f"{brief.id} {WITHHELD}"
        return f"{brief.id} {brief.title}" + (f" ({brief.note})" if brief.note else "")


def _cited(evidence: Evidence) -> str:
    return f"{evidence.kind}:{evidence.digest[:_COMMIT]}"


def _moment(milliseconds: int | None) -> str | None:
    return None if milliseconds is None else time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(milliseconds / 1000))
