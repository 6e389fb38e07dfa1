import asyncio
from itertools import count

from bench.simulated.clock import run_virtual
from kppo_async import Budget, Program, Settings
from kppo_async.engine.caller import open_caller
from kppo_async.engine.evaluator import Evaluator
from kppo_async.engine.journal import open_journal
from kppo_async.engine.shared_model import share
from tests.doubles import TASK, WORLD, Scripted


def test_a_pair_is_asked_once_and_lives_while_anyone_wants_it():
    model, rows = Scripted(WORLD.answer, delay=10), TASK.train[:6]

    async def work():
        async with open_caller(share(model), share(model), Budget(), None, lambda _: None) as caller:
            evaluator = Evaluator(TASK, Settings(), caller)

            def ask(rows):
                return caller.spawn(
                    evaluator.outcomes(
                        evaluator.prompt(Program(kind=TASK.kind, preamble="same")), rows, "stage", 1
                    )
                )

            leaving, staying = ask(rows), ask(rows[:4])
            await asyncio.sleep(0.001)
            leaving.cancel()
            assert await staying == await ask(rows[:4])
            return caller.accountant

    accountant = run_virtual(work())
    assert (len(model.requests), len(model.answered)) == (6, 4)
    assert (
        accountant.computed["task"].calls,
        accountant.asked["task"].calls,
        accountant.aborted["task"],
    ) == (4, 8, 2)


async def test_a_prompt_that_was_let_go_gets_the_same_replies_again_from_the_journal(tmp_path):
    numbers = count()
    model, rows = Scripted(lambda _: f"Reply {next(numbers)}: <answer>A</answer>"), TASK.train[:6]
    async with (
        open_journal(tmp_path) as journal,
        open_caller(share(model), share(model), Budget(), journal, lambda _: None) as caller,
    ):
        evaluator, program = Evaluator(TASK, Settings(), caller), Program(kind=TASK.kind)
        first = await evaluator.outcomes(evaluator.prompt(program), rows, "stage", 1)
        await asyncio.sleep(0)
        assert not evaluator.prompt(program).outcomes
        assert not caller._replies
        assert await evaluator.outcomes(evaluator.prompt(program), rows, "stage", 2) == first
    assert len(model.requests) == 6
