"""What a run is likely to ask of its models, worked out without calling one."""

from statistics import fmean
from typing import NamedTuple

from ..engine.accountant import Usage
from ..engine.caller import estimate_tokens
from ..methods.registry import METHODS
from ..methods.search import first_prompt_of
from ..settings import Settings
from ..tasks.instruction import user_message
from ..tasks.task import Task

# In tokens, as the paper's 8B task models and DeepSeek optimizer write.
_REASONED_REPLY, _SHORT_REPLY = 280, 30
_TEMPLATE, _ANALYSIS, _EDIT, _GROWTH_A_STEP, _INSTRUCTION = 300, 215, 100, 42, 300
_WRONG = 0.4


class _Work(NamedTuple):
    rows: float
    proposals: float
    read: float
    """Tokens that the optimizer reads for each call, on average; likewise `written`."""
    written: float


def forecast(task: Task, settings: Settings) -> tuple[Usage, Usage]:
    """The task model's and the optimizer's use, if every step has failures and no call is spared."""
    assert settings.method and settings.steps is not None
    sample = task.train[:200]
    question = fmean(estimate_tokens(user_message(task, row)) for row in sample)
    reasons = any(row.choices for row in sample) or task.kind == "judged"
    reply = min(_REASONED_REPLY if reasons else _SHORT_REPLY, settings.task_max_tokens)
    learned = _GROWTH_A_STEP * settings.steps / 2 if settings.method.startswith("kppo") else _INSTRUCTION
    prompt = estimate_tokens(first_prompt_of(task)) + (learned if settings.steps else 0)
    prompt = min(prompt, settings.max_prompt_tokens or prompt)
    work = _work(task, settings, prompt, question + reply)
    finalists = (settings.beam_width + 1, 2) if settings.steps else (1, 1)
    rows = work.rows + finalists[0] * len(task.validation) + finalists[1] * len(task.test)
    judged = rows if task.kind == "judged" and task.metric is None else 0
    return _usage(rows, rows * (prompt + question), rows * reply), _usage(
        work.proposals + judged,
        work.proposals * work.read + judged * (question + reply + _TEMPLATE / 2),
        work.proposals * work.written + judged * _SHORT_REPLY,
    )


def _usage(calls: float, prompt: float, completion: float) -> Usage:
    return Usage(calls=round(calls), prompt=round(prompt), completion=round(completion))


def _work(task: Task, settings: Settings, prompt: float, failure: float) -> _Work:
    assert settings.method and settings.steps is not None
    if not settings.method.startswith("kppo"):
        rows, calls = METHODS[settings.method].calls_a_step(task, settings)
        return _Work(
            settings.steps * rows, settings.steps * calls, _TEMPLATE + prompt + 3 * failure, _INSTRUCTION
        )
    failures = max(1, _WRONG * settings.batch_size)
    candidates = settings.steps * settings.beam_width * settings.samples
    judged_on = len(task.validation) if settings.filter == "validation" else settings.window
    parents = settings.steps * settings.beam_width * settings.batch_size
    read = _TEMPLATE + prompt + failures * failure
    if settings.method == "kppo-edits":
        return _Work(
            candidates * judged_on + parents * (2 if settings.lookahead else 1),
            candidates,
            read,
            failures * _EDIT,
        )
    gradient = failures * _ANALYSIS
    return _Work(
        candidates * judged_on + parents, 2 * candidates, read + gradient / 2, (gradient + prompt) / 2
    )
