"""Fills the page that is showing, and checks that it holds every answer that it was given."""

from collections.abc import Mapping
from pathlib import Path

from squadbus.executor.browser import layout, values
from squadbus.executor.browser.entering import Entering, Entry
from squadbus.executor.browser.fields import Field, FieldIdentity
from squadbus.executor.browser.guard import Guard
from squadbus.executor.browser.job import Blocked, FormJob
from squadbus.executor.browser.layout import Form
from squadbus.executor.browser.matching import REPETITION, as_texts, assign, match_option, names_group, repeats
from squadbus.executor.browser.oversight import Adviser, Overseer
from squadbus.executor.browser.page import FormPage
from squadbus.executor.browser.widgets import Widgets

MOST_FIELDS = 500
MOST_COOKIE_PRESSES = 4

Task = tuple[Field, str, tuple[str, ...]]  # a field, the job's key, and what the field should get


class Filler:
    def __init__(
        self,
        job: FormJob,
        page: FormPage,
        guard: Guard,
        attachments: Mapping[str, Path],
        overseer: Overseer,
        adviser: Adviser,
        log: list[str],
    ) -> None:
        self._job, self._page, self._guard, self._attachments = job, page, guard, attachments
        self._overseer, self._adviser, self._log = overseer, adviser, log
        self.entries: list[Entry] = []  # of this page
        self._used: set[tuple[bool, str]] = set()
        self._asked: set[FieldIdentity] = set()
        self._cookie_presses = 0

    @property
    def unused(self) -> list[str]:
        return [*self._unused(is_file=False), *self._unused(is_file=True)]

    def _unused(self, *, is_file: bool) -> list[str]:
        return [
            key for key in (self._job.uploads if is_file else self._job.answers) if (is_file, key) not in self._used
        ]

    def turn_page(self) -> None:
        self.entries, self._asked = [], set()

    async def read(self) -> Form:
        return layout.find_form(await self._page.survey(), self._job)

    async def look(self) -> Form:
        """Read the page with no cookie notice in the way. Raises if it cannot be filled."""
        while await self._refuse_cookies(form := await self.read()):
            self._cookie_presses += 1
        layout.check_open(form, self._page.status)
        if len(form.fields) > MOST_FIELDS:
            raise Blocked("page_error", f"The page has more than {MOST_FIELDS} fields.")
        return form

    async def _refuse_cookies(self, form: Form) -> bool:
        buttons = [button for button in form.page.buttons if button.zone == "cookies" and button.enabled]
        buttons.reverse()  # A dialog of settings comes after the notice that opened it.
        ways = layout.REFUSE, layout.SAVE_CHOICES, layout.COOKIE_SETTINGS, layout.DISMISS
        unlinked = [button for button in buttons if not button.link]
        button = next(
            filter(None, (layout.labelled(buttons if way is layout.REFUSE else unlinked, way) for way in ways)), None
        )
        if button is None or self._cookie_presses >= MOST_COOKIE_PRESSES:
            return False
        await self._overseer.may_continue()
        for field in form.page.fields if layout.labelled([button], layout.SAVE_CHOICES) else ():
            if field.zone == "cookies" and field.kind == "checkbox" and field.enabled:
                await Widgets(self._page).set_checked(field, "no")
        await self._page.press(button)
        self._log.append(f"pressed {button.label!r} in the cookie notice")
        return True

    def recognises(self, form: Form) -> int:
        """How many of the job's keys this form takes."""
        return len({key for _, key, _ in self._tasks(form)})

    async def fill(self, form: Form) -> Form:
        """Any answer may show, hide, redraw or overwrite other fields, so the page is read again after each."""
        redone: list[Entry] = []
        while len(self.entries) <= MOST_FIELDS:
            tasks = self._tasks(form)
            if ready := [task for task in tasks if task[0].enabled] or await self._advised(form):
                await self._enter(ready[0], form, more_follows=len(tasks) > 1)
            elif lost := next((one for one in self._lost(form) if one not in redone and not one.file), None):
                self.entries.remove(lost)
                await self._enter(
                    (form.find(lost.field) or lost.field, lost.key, lost.answer), form, more_follows=False
                )
                redone.append(self.entries[-1])
            else:
                break
            form = await self.look()
        return form

    def _open_fields(self, form: Form) -> list[Field]:
        entered = self._entered(form)
        return [field for field in form.fields if field not in entered]

    def _entered(self, form: Form) -> set[Field | None]:
        return {form.find(entry.field) for entry in self.entries}

    def _tasks(self, form: Form) -> list[Task]:
        """Files come last: a page that sends itself when it gets one then shows the guard the other answers."""
        fields, answers = self._open_fields(form), self._job.answers
        unused = self._unused(is_file=False)
        keys = assign(fields, unused, self._unused(is_file=True))
        tasks = [self._task(field, keys[field.identity]) for field in fields if field.identity in keys]
        others = {*unused, *(entry.key for entry in self.entries if not entry.file)} - set(keys.values())
        grouped = [field for field in form.fields if field.kind == "checkbox" and field.group]
        repeated = [field for field in fields if field.identity not in keys and REPETITION.match(field.label)]
        for key in (key for key in answers if key in others):
            if boxes := [box for box in grouped if names_group(key, box.group)]:
                tasks += [task for task in self._ticks(boxes, key) if task[0] in fields]
            tasks += [self._task(field, key) for field in repeated if repeats(field, key)]
        return sorted(tasks, key=lambda task: task[0].kind == "file")

    def _task(self, field: Field, key: str) -> Task:
        return field, key, as_texts((self._job.uploads if field.kind == "file" else self._job.answers)[key])

    def _ticks(self, boxes: list[Field], key: str) -> list[Task]:
        labels, wanted = [box.label for box in boxes], as_texts(self._job.answers[key])
        if len(wanted) == 1 and not match_option(labels, wanted[0]):
            if len(boxes) == 1:
                return [(boxes[0], key, wanted)]
            wanted = tuple(part.strip() for part in wanted[0].split(","))
        chosen = {answer: match_option(labels, answer) for answer in wanted}
        if missing := [answer for answer, label in chosen.items() if label is None]:
            offered = ", ".join(map(repr, labels[:12]))
            raise Blocked(
                "missing_answer", f"{missing[0]!r} is not an option of {boxes[0].group!r}. It offers {offered}."
            )
        return [
            (box, key, ("yes" if box.label in chosen.values() else "no",))
            for box in boxes
            if box.label in chosen.values() or not box.is_empty
        ]

    async def _advised(self, form: Form) -> list[Task]:
        for field in self._open_fields(form):
            if field.enabled and field.identity not in self._asked:
                self._asked.add(field.identity)
                question = f"Which of the job's answers belongs in the field {field.full_label!r}?"
                question += f" It is number {field.occurrence} of that name." * (field.occurrence > 1)
                if key := await self._adviser.ask(question, self._unused(is_file=field.kind == "file"), form):
                    return [self._task(field, key)]
        return []

    async def _enter(self, task: Task, form: Form, *, more_follows: bool) -> None:
        field, key, answer = task
        await self._overseer.may_continue()
        entering = Entering(
            *task, page=self._page, guard=self._guard, adviser=self._adviser, read=self.read, more_follows=more_follows
        )
        is_file = field.kind == "file"
        self.entries.append(
            await (entering.upload(form, self._attachments[answer[0]]) if is_file else entering.answer(form))
        )
        self._used.add((is_file, key))
        self._log.append(f"filled {field.full_label!r} from {key!r}")

    def _lost(self, form: Form) -> list[Entry]:
        return [entry for entry in self.entries if (now := form.find(entry.field)) and not entry.is_held(now)]

    def check(self, form: Form) -> None:
        """Raise unless the page holds each answer, complains of none, and lacks nothing that it requires."""
        for entry in self.entries:
            now, label = form.find(entry.field), repr(entry.field.full_label)
            if entry.file:
                is_held = (
                    entry.answer[0] in form.page.text if entry.file_is_shown else entry.is_held(now or entry.field)
                )
                trouble = "" if is_held else f"{label} does not show that it has {entry.answer[0]}."
            elif now is None:
                trouble = f"{label} left the page after it was filled."
            elif not entry.is_held(now):
                trouble = values.why_not_held(now, ", ".join(entry.answer))
            else:
                trouble = (now.complaint or now.flagged) and f"{label}: {now.complaint or now.flagged}"
            if trouble:
                held = self._guard.held_during(*entry.activities)
                raise self._guard.blame(held[0], trouble) if held else Blocked("rejected", trouble)
        # A yes-or-no switch starts as neither, and "no" then answers it.
        answered = [
            form.find(entry.field)
            for entry in self.entries
            if entry.file or (entry.field.kind, entry.field.value) == ("checkbox", "")
        ]
        for field in form.fields:
            if field.enabled and field not in answered and (lacking := _lacking(field, form)):
                unused = f" No field has taken {', '.join(map(repr, self.unused))}." if self.unused else ""
                raise Blocked("missing_answer", f"The required field {lacking!r} has no answer.{unused}")
            if field.complaint:
                raise Blocked("rejected", f"{field.full_label!r}: {field.complaint}")

    def held_values(self, form: Form) -> list[tuple[str, str]]:
        """Each label with what the page holds there, also where the page has put it there itself."""
        entered = self._entered(form)
        fields = [one for one in form.fields if one.kind != "file" and (one in entered or not one.is_empty)]
        files = [(entry.field.full_label, entry.file) for entry in self.entries if entry.file]
        return [*((field.full_label, field.value) for field in fields), *files]


def _lacking(field: Field, form: Form) -> str | None:
    """The label of what is required here and empty. One tick answers a list of check boxes."""
    if field.kind == "checkbox" and field.group:
        boxes = [other for other in form.fields if (other.kind, other.group) == ("checkbox", field.group)]
        if field.group.endswith("*") and all(box.is_empty for box in boxes):
            return field.group
        if field.name and any(box.name == field.name and not box.is_empty for box in boxes):
            return None
    return field.full_label if field.required and field.is_empty else None
