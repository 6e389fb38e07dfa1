"""A run folder loses nothing and mixes nothing."""

import asyncio
import random
import resource
import shutil
import signal
import sqlite3
from contextlib import closing
from copy import replace

import pytest

from kppo_async import Budget, ModelError, RunFolderError, Settings, load_result, load_task, optimize
from tests.doubles import TASK, WORLD, Scripted, run, world_models
from tests.serving import finish, kppo, launch, serving, write_task

IN_FLIGHT = 4


def journalled(folder, scratch):
    """The keys in a copy of the journal, so that recovering the real one is left to the product."""
    shutil.copytree(folder, scratch)
    with closing(sqlite3.connect(scratch / "journal.sqlite")) as db:
        return [key for (key,) in db.execute("SELECT key FROM calls")]


def requests(models):
    return models["task_model"].requests + models["optimizer_model"].requests


@pytest.mark.parametrize("trial", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 50))])
async def test_killed_at_a_random_moment_it_ends_as_the_unbroken_run(trial, tmp_path):
    rng, method = random.Random(trial), ("kppo", "kppo-edits")[trial % 2]
    data = write_task(tmp_path / "data")
    unbroken = await asyncio.to_thread(run, load_task(data), method=method, steps=5)
    out = tmp_path / "run"
    async with serving() as server:
        # With a price no call is abandoned, so every repeat that the server sees is one lost in the kill.
        limits = [
            f"--{role}-{name}={value}"
            for role in server.models
            for name, value in (("concurrency", IN_FLIGHT), ("price", "1,1"))
        ]
        command = [
            "run",
            data,
            "--method",
            method,
            "--steps",
            5,
            "--out",
            out,
            *server.options,
            *limits,
        ]
        fatal, seen = rng.randint(1, unbroken.tokens.task.calls * 9 // 10), []

        async def kill(_, body):
            seen.append(body)
            if len(seen) == fatal:
                asyncio.get_running_loop().call_later(rng.random() / 200, process.kill)

        server.fault = kill
        process = await launch(*command)
        assert (await finish(process))[0] == -signal.SIGKILL
        server.fault = None
        await asyncio.sleep(0.05)
        before, kept = set(server.requests), journalled(out, tmp_path / "at-kill")
        for model in server.models.values():
            model.requests.clear()

        assert (await kppo(*command))[0] == 0
        assert len(before.intersection(server.requests)) <= min(2 * IN_FLIGHT, len(before) - len(kept))
        keys, result = journalled(out, tmp_path / "at-end"), load_result(out)
        assert len(keys) == len(set(keys)) == result.tokens.task.calls + result.tokens.optimizer.calls
        assert ((out / "prompt.md").read_text(), result.test) == (unbroken.prompt, unbroken.test)

        calls = len(server.requests)
        assert (await kppo(*command))[0] == 0
        assert len(server.requests) == calls


@pytest.mark.parametrize("method", ["kppo", "kppo-edits"])
def test_more_steps_extend_a_finished_run_and_replay_asks_nothing(method, tmp_path):
    first = run(models=world_models(delay=1), method=method, steps=6, out=tmp_path)
    models = world_models(delay=1, seed=5)
    assert run(models=models, method=method, steps=6, out=tmp_path) == first
    (tmp_path / "result.json").unlink()
    assert run(models=models, method=method, steps=6, out=tmp_path).history == first.history
    assert requests(models) == []

    longer = run(models=models, method=method, steps=12, out=tmp_path)
    assert longer.prompt == run(method=method, steps=12).prompt != first.prompt
    assert longer.tokens.task.total == first.tokens.task.total + models["task_model"].tokens
    assert longer.seconds > first.seconds
    with pytest.raises(RunFolderError, match="a longer run, of 12 steps"):
        run(method=method, steps=6, out=tmp_path)


def test_a_dead_engine_stops_the_run_and_it_goes_on_later(tmp_path):
    dying = world_models()

    def answer(request):
        if len(dying["task_model"].answered) >= 60:
            raise ModelError("the engine died")
        return WORLD.answer(request)

    dying["task_model"].say = answer
    with pytest.raises(ModelError, match="the engine died"):
        run(models=dying, out=tmp_path)
    healthy = world_models()
    assert run(models=healthy, out=tmp_path).prompt == run().prompt
    answered = {replace(request, priority=0) for request, _ in dying["task_model"].answered}
    assert not answered & {replace(request, priority=0) for request in healthy["task_model"].requests}


@pytest.mark.parametrize("interruption", ["full disk", signal.SIGINT, signal.SIGTERM])
async def test_an_interrupted_command_says_so_and_goes_on_later(interruption, tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))

    async def interrupt(*_):
        if len(server.requests) >= 40:
            server.fault = None
            process.send_signal(interruption)

    async with serving() as server:
        command = [
            "run",
            write_task(tmp_path / "data"),
            "--method=kppo",
            "--steps=4",
            "--out",
            tmp_path / "run",
            *server.options,
        ]
        is_disk = interruption == "full disk"
        server.fault = None if is_disk else interrupt
        process = await launch(*command, preexec_fn=small_disk if is_disk else None)
        status, _, said = await finish(process)
        assert (status, "Traceback" in said) == (1 if is_disk else 130, False)
        assert said.splitlines()[-1].startswith("error: Cannot write to" if is_disk else "Interrupted")
        status, _, said = await kppo(*command)
    assert (status, "resuming after" in said) == (0, True)
    assert (
        load_result(tmp_path / "run").prompt
        == (await asyncio.to_thread(run, load_task(tmp_path / "data"))).prompt
    )


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"window": 6}, "window was 10, now 6"),
        ({"task": replace(TASK, test=TASK.test[1:])}, 'test data was "10 rows'),
        ({"task": replace(TASK, first_prompt="Hi")}, 'first prompt was null, now "Hi"'),
        (
            {"models": {"task_model": Scripted(WORLD.answer, name="other")}},
            'task model was "task", now "other"',
        ),
    ],
)
def test_another_run_is_refused_with_what_differs(change, named, tmp_path):
    run(steps=1, out=tmp_path)
    before = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(RunFolderError, match=named):
        run(steps=1, out=tmp_path, **change)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == before


async def test_a_folder_in_use_is_refused_here_and_in_another_process(tmp_path):
    stuck, out = Scripted(WORLD.answer, delay=1e6), tmp_path / "run"
    running = asyncio.create_task(optimize(TASK, task_model=stuck, out=out))
    await stuck.called.wait()
    with pytest.raises(RunFolderError, match="in use"):
        await optimize(TASK, task_model=stuck, out=out)
    status, _, said = await kppo(
        "run", "demo", "--out", out, "--task-model=task", "--task-url=http://127.0.0.1:9/v1"
    )
    assert (status, "in use" in said) == (2, True)
    running.cancel()
    await asyncio.wait([running])
    await optimize(TASK, **world_models(), settings=Settings(steps=1), out=out)


def test_files_that_are_not_ours_are_never_overwritten(tmp_path):
    (tmp_path / "prompt.md").write_text("mine")
    with pytest.raises(RunFolderError, match=r"already holds a prompt\.md"):
        run(out=tmp_path)
    run(steps=1, out=tmp_path / "run")
    (tmp_path / "run" / "prompt.md").write_text("edited by hand")
    run(steps=2, out=tmp_path / "run")
    assert [file.read_text() for file in (tmp_path / "run").glob("prompt-edited-*.md")] == ["edited by hand"]


@pytest.mark.parametrize(
    ("damage", "said"), [("PRAGMA user_version = 99", "newer kppo-async"), (None, "damaged")]
)
def test_a_journal_that_cannot_be_read_is_refused(damage, said, tmp_path):
    if damage:
        with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as db:
            db.execute(damage)
    else:
        (tmp_path / "journal.sqlite").write_text("not a database, " * 100)
    with pytest.raises(RunFolderError, match=said):
        run(out=tmp_path)


@pytest.mark.parametrize("method", ["kppo", "kppo-edits"])
async def test_a_replay_waits_for_long_texts_that_are_read_in_a_thread(tmp_path, method):
    task = replace(
        TASK, train=[replace(row, question=f"{'Well. ' * 2500}{row.question}") for row in TASK.train]
    )
    settings = Settings(method=method, steps=3, recall=False)
    first = await optimize(task, **world_models(), settings=settings, out=tmp_path)
    (tmp_path / "result.json").unlink()
    models, spent = world_models(), Budget(max_tokens=1)
    again = await optimize(task, **models, settings=settings, budget=spent, out=tmp_path)
    assert (len(again.history), again.prompt, requests(models)) == (3, first.prompt, [])
