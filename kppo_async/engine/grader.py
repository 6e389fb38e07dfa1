"""Puts one row to the task model and scores the reply."""

import inspect
from copy import replace
from typing import SupportsFloat

import msgspec
from msgspec import Struct

from kppo_async.data.task import Task
from kppo_async.engine.accountant import Purpose
from kppo_async.engine.caller import Caller, digest
from kppo_async.engine.judge import Judge
from kppo_async.engine.limiter import Ticket
from kppo_async.errors import MetricError
from kppo_async.knowledge.program import Program, up_to_stop
from kppo_async.knowledge.reasoning import visible
from kppo_async.models.base import Reply
from kppo_async.request import Request
from kppo_async.scoring.example import Example, Metric, Score
from kppo_async.scoring.kind import UNREADABLE, Grade
from kppo_async.scoring.kinds.judged import Judged
from kppo_async.settings import Settings

OVERFLOW = (
    "A prompt and its question did not fit the task model's context. Such candidates are dropped "
    "and such rows count as wrong. Try --prune, --max-prompt-tokens or a longer context."
)
_ENOUGH_TO_TELL = 10
_OFTEN_CUT, _MOSTLY_UNREADABLE = 0.2, 0.8


class Outcome(Struct, frozen=True):
    example: Example
    score: float
    prediction: str | None
    """None if no answer could be read."""
    text: str
    """The reply without its reasoning."""
    feedback: str
    reply: Reply
    was_judged: bool = False

    @property
    def was_refused(self) -> bool:
        return self.reply.finish in ("filtered", "overflow")

    @property
    def is_failure(self) -> bool:
        """Wrong in a way that a better prompt could mend."""
        return self.score < 1 and not self.was_refused


class Grader:
    def __init__(self, task: Task, settings: Settings, caller: Caller) -> None:
        self._task, self._caller = task, caller
        self._judge = Judge(caller, settings.optimizer_max_tokens, is_only_way=isinstance(task.kind, Judged))
        self._graded = self._unreadable = self._cut = 0

    async def outcome(self, program: Program, row: Example, purpose: Purpose, ticket: Ticket) -> Outcome:
        request = program.build(row.question, row.choices, is_scored=True)
        reply = await self._caller.call(purpose, request, ticket)
        if reply.finish in ("filtered", "overflow"):
            self._tell_refusal(row, reply)
            return Outcome(row, 0.0, None, visible(reply.text), "", reply)
        if self._task.metric:
            text = visible(reply.text)
            grade: Grade | None = await self._measured(self._task.metric, row, text)
        else:
            reply, text, grade = await self._read(request, reply, row, purpose)
        verdict = grade or await self._judge.verdict(row, text, purpose.step)
        self._watch(reply, is_unreadable=grade == UNREADABLE)
        score, prediction, feedback = verdict or UNREADABLE
        return Outcome(row, score, prediction, text, feedback, reply, was_judged=bool(verdict and not grade))

    async def _read(
        self, request: Request, reply: Reply, row: Example, purpose: Purpose
    ) -> tuple[Reply, str, Grade | None]:
        text, stop = visible(reply.text), request.stop
        first = up_to_stop(text, stop) if stop and (reply.finish == "stop" or stop in text) else text
        grade = await self._caller.compute(lambda: self._task.kind.grade(row, first), (row.question, first))
        if not (stop and grade == UNREADABLE and first.endswith(stop)):
            return reply, first, grade
        # The first tags held no answer, as when a model repeats the instruction: read on.
        if reply.finish == "stop" and not text.partition(stop)[2]:
            reply = await self._caller.call(purpose, replace(request, stop=None), Ticket())
            text = visible(reply.text)
        return reply, text, self._task.kind.grade(row, text)

    async def _measured(self, metric: Metric, row: Example, text: str) -> Grade:
        key = digest("metric", row, text)
        verdict = self._caller.recall(key) or await self._caller.remember(
            key, msgspec.json.encode(await _measure(metric, row, text)).decode()
        )
        value, feedback = msgspec.json.decode(verdict)
        return Grade(value, text, feedback)

    def _tell_refusal(self, example: Example, reply: Reply) -> None:
        if reply.finish == "filtered":
            message = f"A content filter blocked this row, which counts as wrong: {example.question[:80]!r}"
            self._caller.notice(f"filtered {example.question}", message)
        else:
            self._caller.notice("task overflow", OVERFLOW)

    def _watch(self, reply: Reply, *, is_unreadable: bool) -> None:
        self._graded += 1
        self._unreadable += is_unreadable
        self._cut += reply.finish == "length"
        if self._graded < _ENOUGH_TO_TELL:
            return
        if self._cut >= _OFTEN_CUT * self._graded:
            self._caller.notice(
                "cut replies",
                f"{self._cut} of {self._graded} replies ran out of room: raise --task-max-tokens.",
            )
        elif is_unreadable and self._unreadable >= _MOSTLY_UNREADABLE * self._graded:
            self._caller.notice(
                "unreadable",
                f"No answer could be read in {self._unreadable} of {self._graded} replies. "
                f"One ends {reply.text[-80:]!r}. Try a clearer --instruction or another model.",
            )


async def _measure(metric: Metric, example: Example, text: str) -> Score:
    try:
        found = metric(example, text)
        result = await found if inspect.isawaitable(found) else found
    except Exception as error:
        raise MetricError(f"The metric failed on {example.question[:60]!r}: {error!r}") from error
    value, feedback = result if isinstance(result, tuple) and len(result) == 2 else (result, "")
    if not isinstance(value, SupportsFloat) or not 0 <= float(value) <= 1:
        raise MetricError(f"The metric must return a score from 0 to 1, not {result!r:.60}.")
    return Score(float(value), str(feedback or ""))
