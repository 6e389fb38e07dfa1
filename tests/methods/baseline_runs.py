"""Runs a baseline on scripted models and a virtual clock."""

import asyncio
import re

import pytest

from bench.simulated.baseline_replies import template_of
from bench.simulated.clock import run_virtual
from bench.simulated.world import World
from kppo_async import Reply, Settings, StepDone, optimize

WORLD = World(facts=20, reply_tokens=6, part_tokens=(3, 2))
TASK = WORLD.task(sizes=(20, 10, 4))
SELECTORS = ["ucb", "ucb-e", "successive-rejects", "successive-halving"]
SMALL_APO = {
    "beam": 2,
    "minibatch": 8,
    "groups": 2,
    "successors": 3,
    "pulls": 3,
    "pull_prompts": 3,
    "pull_rows": 6,
}
SMALL = {
    "opro": {"instructions": 3},
    "apo": SMALL_APO,
    "ampo": {"patience": 9},
    "promptagent": {"depth_limit": 3},
}
each_method = pytest.mark.parametrize("method", SMALL)


class Model:
    def __init__(self, say, delays=None):
        self.say, self.delays, self.requests = say, delays, []

    async def complete(self, request):
        self.requests.append(request)
        await asyncio.sleep(self.delays.expovariate(1) if self.delays else 0)
        said = self.say(request)
        if asyncio.iscoroutine(said):
            said = await said
        return said if isinstance(said, Reply) else Reply(said)


class Run:
    def __init__(self, method, steps, options=None, *, task=TASK, answer=WORLD.answer, advise=WORLD.advise,
                 delays=None, budget=None, **settings):  # fmt: skip
        self.task, self.optimizer, events = Model(answer, delays), Model(advise, delays), []
        options = SMALL[method] if options is None else options
        self.result = run_virtual(
            optimize(
                task,
                task_model=self.task,
                optimizer_model=self.optimizer,
                settings=Settings(method=method, steps=steps, method_options=options, **settings),
                budget=budget,
                on_event=events.append,
            )
        )
        self.steps = [(each.accuracy, each.beam) for each in events if isinstance(each, StepDone)]
        self.tried = {request.system for request in self.task.requests}

    def calls(self, step):
        return {line.stage: line.calls for line in self.result.tokens.ledger if line.step == step}

    def sent(self, template):
        return [request for request in self.optimizer.requests if template_of(request) == template]


def trial(request):
    return int(re.search(r"trial (\d+)", request.user)[1])


def by_level(request):
    """A prompt that says "level N" gets N validation rows of ten right. Every other row is wrong."""
    level = re.search(r"level (\d+)", request.system, re.IGNORECASE)
    is_right = level and 20 <= trial(request) < 20 + int(level[1])
    return f"<answer>{TASK.validation[trial(request) - 20].answer if is_right else '?'}</answer>"


def writing(texts):
    """An optimizer that analyses as usual, and takes each new prompt from `texts(request)`."""

    def advise(request):
        if template_of(request).endswith(("propose", "rewrite", "paraphrase", "revise")):
            return f"<prompt>{texts(request)}</prompt>"
        return WORLD.advise(request)

    return advise


def in_turn(*texts):
    remaining = iter(texts)
    return writing(lambda _: next(remaining))


ALWAYS_NEW = writing(lambda request: f"Version {request.seed}.")
PAPER_TASK = WORLD.task()
