"""What every method is given: the task, the two models, and the rules that any candidate must meet."""

import asyncio
import random
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import replace
from typing import Any, TypedDict, Unpack

from kppo_async.data.task import Task
from kppo_async.engine.accountant import Purpose
from kppo_async.engine.caller import Caller, digest, estimate_tokens
from kppo_async.engine.candidate import Candidate, distinct
from kppo_async.engine.evaluator import Evaluator
from kppo_async.engine.grader import OVERFLOW, Outcome
from kppo_async.engine.limiter import NOW, Rank, Ticket
from kppo_async.engine.selection import Selector
from kppo_async.events import Scoring, StepDone
from kppo_async.knowledge.notes import Notes
from kppo_async.knowledge.program import Program
from kppo_async.knowledge.reasoning import visible
from kppo_async.knowledge.tree import TreeLimitError, check_nesting
from kppo_async.methods.batches import Batches
from kppo_async.methods.pastes import without_pastes
from kppo_async.methods.templating import Message, Templates
from kppo_async.models.base import Reply
from kppo_async.request import Request
from kppo_async.result import Dropped, Step
from kppo_async.scoring.example import Example
from kppo_async.scoring.replies import clip, quote
from kppo_async.settings import Settings

FIRST_PROMPT = "You are a helpful assistant"
_ALWAYS_RIGHT_STEPS = 3
_KEPT_CHARS = 4000  # of a dropped proposal; the journal has all of it
_PROBE_TOKENS = 16  # the least that some providers accept

_ADVICE = {
    "cut off": "Raise --optimizer-max-tokens.",
    "too long for the optimizer": "Try --prune, --max-prompt-tokens or an optimizer with a longer context.",
    "over max_prompt_tokens": "The prompt has reached --max-prompt-tokens.",
}


class Sampling(TypedDict, total=False):
    repeats: str
    temperature: float
    max_tokens: int
    stop: str
    rank: Rank


def step_key(step: int) -> bytes:
    """Under which a journal holds the time that a step ended."""
    return digest("step", step)


def first_program(task: Task, settings: Settings, *, keep: bool = True) -> Program:
    """Without `keep`, the built-in first prompt is a note that may be rewritten. A user's never is."""
    text = FIRST_PROMPT if task.first_prompt is None else task.first_prompt
    keep = keep or task.first_prompt is not None
    program = Program(
        kind=task.kind,
        preamble=text * keep,
        notes=Notes("" if keep else text),
        instruction=task.instruction,
        inputs=task.inputs,
        template=task.recipe.columns.template,
        max_tokens=settings.task_max_tokens,
        seed=settings.seed,
    )
    if not task.start:
        return program
    old = task.start.program
    preamble = old.preamble if task.first_prompt is None else task.first_prompt
    return replace(program, preamble=preamble, pinned=old.pinned, notes=old.notes, examples=old.examples)


class Search:
    def __init__(
        self,
        task: Task,
        settings: Settings,
        caller: Caller,
        first: Program,
        templates: Templates,
        advice: str,
    ) -> None:
        assert settings.steps is not None and settings.temperature is not None
        self.task, self.settings, self.caller, self.templates = task, settings, caller, templates
        self.steps, self.temperature = settings.steps, settings.temperature
        self.together, self.compute = caller.together, caller.compute
        self.evaluator = Evaluator(task, settings, caller)
        self.first = Candidate(self.evaluator.prompt(first))
        new = task.start and task.start.new_rows
        rows = [row for row in task.train if row.text in new] if new else task.train
        self.batches = Batches(rows, self.random("batches"), settings.batch_size)
        self.finalists = [self.first]
        self.history: list[Step] = []
        self.dropped: list[Dropped] = []
        self.usable = 0
        """Proposals that became candidates."""
        self.has_ended = self.is_validated = False
        self.is_choosing_start = False
        self.after_step: Callable[[int], Awaitable[None]] = lambda _: asyncio.sleep(0)
        self.check: Callable[[Candidate, int], Awaitable[bool]] = lambda *_: asyncio.sleep(0, False)
        """Scores a candidate on validation at a step, and says whether it is the best so far."""
        self._advice = advice
        self._drops: dict[int, Counter[str]] = {}
        self._steps_with_candidates: set[int] = set()

    def random(self, *identity: object) -> random.Random:
        """A generator that depends on the seed and the identity, never on the order of events."""
        return random.Random(digest(self.settings.seed, *identity))

    def start[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Begins work that ends with the run at the latest."""
        return self.caller.spawn(work)

    @contextmanager
    def choosing_start(self) -> Iterator[None]:
        """A start is validated as it is chosen, so a budget keeps nothing back for that meanwhile."""
        self.is_choosing_start = True
        try:
            yield
        finally:
            self.is_choosing_start = False

    def selector(self, *, works_ahead: bool = True) -> Selector:
        """One that works ahead begins to ask a step's likely winners the rows of the coming batches."""

        def coming(step: int) -> Sequence[Example]:
            return self.batches.batch(step) if works_ahead and step <= self.steps else ()

        return Selector(self.caller, self.evaluator, self.settings, coming)

    def window(self, step: int) -> Sequence[Example]:
        """The rows that judge a step's candidates."""
        if self.settings.filter == "validation":
            return self.task.validation
        return self.batches.window(step, self.settings.window)

    async def failures(
        self, candidate: Candidate, rows: Sequence[Example], step: int, rank: Rank = NOW
    ) -> list[Outcome]:
        outcomes = await self.evaluator.outcomes(candidate.prompt, rows, "failures", step, rank)
        return [outcome for outcome in dict.fromkeys(outcomes) if outcome.is_failure]

    async def score(self, candidate: Candidate, rows: Sequence[Example], stage: str, step: int) -> float:
        await self.evaluator.outcomes(candidate.prompt, rows, stage, step)
        return self.evaluator.score(candidate.prompt, rows)

    def show(self, candidate: Candidate) -> str:
        """The candidate, as an optimizer that is to rewrite it should see it."""
        program = candidate.program
        shown = f"<prompt>\n{program.notes.text}\n</prompt>"
        if not program.preamble:
            return shown
        return (
            f"<preamble>\n{quote(program.preamble)}\n</preamble>\n"
            f"The preamble always stands above the prompt. Never repeat it.\n{shown}"
        )

    async def sample(
        self,
        stage: str,
        step: int,
        sample: object,
        message: Message,
        *,
        repeats: str = "",
        temperature: float | None = None,
        max_tokens: int | None = None,
        stop: str | None = None,
        rank: Rank = NOW,
    ) -> Reply:
        """One reply of the optimizer.

        `sample` tells equal requests of one step apart. `repeats` is text that the reply has to write out
        again, and gets room for.
        """
        identity = (stage, step, sample)
        seed = int.from_bytes(digest(self.settings.seed, *identity)[:4]) >> 1
        room = (max_tokens or self.settings.optimizer_max_tokens) + 2 * estimate_tokens(repeats)
        request = Request(
            *message, room, self.temperature if temperature is None else temperature, seed, stop
        )
        reply = await self.caller.call(Purpose("optimizer", stage, step), request, Ticket(rank), identity)
        self.caller.accountant.asked["optimizer"].add(reply)
        return reply

    async def ask(
        self,
        stage: str,
        step: int,
        sample: object,
        messages: Iterable[Message],
        *,
        whole_until: str | None = None,
        **options: Unpack[Sampling],
    ) -> str | None:
        """The text of the reply to the first message that fits the context, or None if it is unusable.

        A reply that was cut off still counts up to its last `whole_until`.
        """
        for message in messages:
            reply = await self.sample(stage, step, sample, message, **options)
            text = visible(reply.text)
            if (stop := options.get("stop")) and stop in text:
                return text.partition(stop)[0]  # the same whether or not the server stopped there
            if reply.finish == "stop":
                return text
            if reply.finish == "length" and whole_until and whole_until in text:
                return "".join(text.rpartition(whole_until)[:2])
            if reply.finish != "overflow":
                reason = "cut off" if reply.finish == "length" else "blocked by a content filter"
                self.drop(step, reason, reply.text)
                return None
            self.caller.notice(
                "optimizer overflow",
                "Some requests do not fit the optimizer's context. They are shortened, or else dropped.",
            )
        self.drop(step, "too long for the optimizer")
        return None

    def drop(self, step: int, reason: str, text: str = "", *, whole: bool = True) -> None:
        """Keeps a proposal that cannot be used for the user to see, or a part that was left out of one."""
        self.dropped.append(Dropped(step, reason, clip(text, _KEPT_CHARS), whole))
        if whole:
            self._drops.setdefault(step, Counter())[reason] += 1

    async def admit(
        self,
        body: str,
        parent: Candidate | None,
        step: int,
        *,
        batch: Sequence[Example] = (),
        failures: Sequence[Example] = (),
    ) -> Candidate | None:
        """Makes a candidate of the optimizer's text, less any pasted question, if it keeps the limits."""

        def clean() -> tuple[str, list[str]]:
            check_nesting(body)
            return without_pastes(body.removeprefix(self.first.program.preamble), failures)

        try:
            kept, removed = await self.compute(clean, [body, *(row.question for row in failures)])
        except TreeLimitError:
            self.drop(step, "too long or too deeply nested", body)
            return None
        if not kept:
            self.drop(step, "empty, or only pasted questions", body)
            return None
        for line in removed:
            self.drop(step, "a pasted question", line, whole=False)
        return await self.accept(
            replace(self.first.program, notes=Notes(kept)), parent, step, batch, failures
        )

    async def accept(
        self,
        program: Program,
        parent: Candidate | None,
        step: int,
        batch: Sequence[Example] = (),
        failures: Sequence[Example] = (),
    ) -> Candidate | None:
        """Makes a candidate of a proposed program, if it keeps the limit on length."""
        if not await self.keeps_limit(program, step):
            self.drop(step, "over max_prompt_tokens", program.notes.text)
            return None
        self._steps_with_candidates.add(step)
        self.usable += 1
        return Candidate(self.evaluator.prompt(program), parent, step, batch, failures)

    async def keeps_limit(self, program: Program, step: int) -> bool:
        cap = self.settings.max_prompt_tokens
        return not cap or await self.fits(program.prompt, cap, step)

    async def has_room(self, program: Program, parent: Candidate, step: int) -> bool:
        """Whether it fits the task model's context wherever its parent does, to go by the longest recent row.

        Asking also warms the prefix cache, for the burst of calls that a new prompt is about to get.
        """
        row = max(self.window(step), key=lambda each: len(each.text))

        async def overflows(each: Program) -> bool:
            request = replace(each.build(row.question, row.choices), max_tokens=_PROBE_TOKENS)
            reply = await self.caller.call(Purpose("task", "measure", step), request, Ticket())
            return reply.finish == "overflow"

        if await overflows(program) and not await overflows(parent.program):
            self.drop(step, "too long for the task model", program.notes.text, whole=False)
            self.caller.notice("task overflow", OVERFLOW)
            return False
        return True

    async def fits(self, text: str, tokens: int, step: int) -> bool:
        return len(text.encode()) <= tokens or await self.measure(text, step) <= tokens

    async def measure(self, text: str, step: int) -> float:
        """The text's length in the task model's own tokens. Asking also warms its prefix cache."""
        purpose = Purpose("task", "measure", step)
        frame, whole = [
            await self.caller.call(purpose, Request(system, "Say OK.", _PROBE_TOKENS), Ticket())
            for system in (".", text)
        ]
        return whole.prompt_tokens - frame.prompt_tokens + 1 if whole.prompt_tokens else float("inf")

    async def record(self, step: int, finalists: Sequence[Candidate], accuracy: float) -> None:
        """Ends a step. If the run stops now, it chooses among `finalists`, which come best first."""
        self.finalists = list(finalists)
        best = finalists[0]
        learned = Notes() if best is self.first else best.program.notes
        notes = await self.compute(lambda: len(learned.tree.notes()), [learned.text])
        seconds = float(await self.caller.remember(step_key(step), repr(self.caller.meter.seconds)))
        self.history.append(Step(step, seconds, accuracy, notes, len(best.program.prompt)))
        beam = tuple(each.program.prompt for each in finalists)
        self.caller.emit(StepDone(step, seconds, accuracy, notes, beam))
        self._tell_if_stuck(step)
        self.evaluator.begin_phase()
        await self.after_step(step)

    async def validate(self, finalists: Sequence[Candidate]) -> None:
        """Ends the search. The finalists and the first prompt are scored on validation, and the best wins."""
        self.finalists, self.caller.meter.reserved_rows = list(finalists), lambda: 0
        self.has_ended = True
        self.caller.emit(Scoring("validation"))
        await self.score_each([*finalists, self.first], self.task.validation, "validation")
        self.is_validated = True

    async def score_each(self, candidates: Iterable[Candidate], rows: Sequence[Example], stage: str) -> None:
        scored = distinct(candidates)
        self.evaluator.begin_phase([each.prompt for each in scored], rows)
        self.caller.report()
        await self.together(self.score(each, rows, stage, len(self.history)) for each in scored)
        self.evaluator.begin_phase()

    def _tell_if_stuck(self, step: int) -> None:
        drops = self._drops.pop(step, None)
        if drops and step not in self._steps_with_candidates:
            ((reason, _),) = drops.most_common(1)
            advice = _ADVICE.get(reason, self._advice)
            self.caller.notice(
                f"unusable {reason}", f"No proposal of step {step} was usable (mostly: {reason}). {advice}"
            )
        if len(self.history) == _ALWAYS_RIGHT_STEPS and self.finalists == [self.first]:
            outcomes = self.first.prompt.outcomes
            if all(outcome.score == 1 for outcome in outcomes.values()):
                self.caller.notice(
                    "always right",
                    f"The model got all of its first {len(outcomes)} rows right, so there may be nothing to "
                    "learn. Try harder rows or a smaller model.",
                )
