from concurrent.futures import ThreadPoolExecutor
from copy import replace

import numpy as np
import pytest

from bench.contest.scoring import score_on_test
from bench.job import Job
from bench.peers import client
from bench.server import server_stats, simulated_server
from bench.simulated.engine import Profile, SimulatedModel
from bench.simulated.world import World
from kppo_async import ModelError

pytest.importorskip("gepa")
pytest.importorskip("dspy")
pytest.importorskip("optuna")

from bench.peers.gepa_runner import best_gepa, run_gepa
from bench.peers.knn_runner import run_knn
from bench.peers.mipro_runner import Size, run_mipro

TASK = World(facts=20).task(sizes=(20, 20, 40))
PEERS = {
    "gepa": run_gepa,
    "gepa-parallel": best_gepa,
    "mipro": lambda job: run_mipro(job, Size(5, 2)),
    "mipro-lean": lambda job: run_mipro(job, Size(5, 2, is_lean=True)),
}


@pytest.mark.parametrize("peer", PEERS)
def test_a_peer_learns_and_its_counts_are_the_servers(instant_url, peer):
    job = Job(TASK, instant_url, task_calls=200)
    before = server_stats(instant_url)
    run = PEERS[peer](job)
    after = server_stats(instant_url)
    assert run.task_calls == after["task"]["calls"] - before["task"]["calls"]
    assert run.optimizer_written == after["optimizer"]["completion"] - before["optimizer"]["completion"] > 0
    assert sum(score_on_test(job, run.timeline[-1].program).scores) > sum(
        score_on_test(job, job.first).scores
    )


def test_a_dspy_program_is_scored_with_the_requests_that_dspy_sends(instant_url, monkeypatch):
    sent = []

    async def chat(session, url, model, messages, limits, real=client.chat):
        sent.append(repr((model, messages, limits.max_tokens, limits.temperature, limits.stop)))
        return await real(session, url, model, messages, limits)

    monkeypatch.setattr(client, "chat", chat)
    job = Job(replace(TASK, test=TASK.validation), instant_url, task_calls=200)
    program = PEERS["mipro"](job).timeline[-1].program
    by_dspy = set(sent)
    sent.clear()
    score_on_test(job, program)
    assert program.demos
    assert len(sent) == len(TASK.validation)
    assert set(sent) <= by_dspy


def test_the_deadline_aborts_calls_in_flight():
    with simulated_server(speed=0.001) as url:
        for peer in PEERS.values():
            job = Job(TASK, url, seconds=0.2)
            run = peer(job)
            assert (run.tokens, [moment.program for moment in run.timeline]) == (0, [job.first])


@pytest.mark.parametrize("peer", ["gepa", "mipro"])
@pytest.mark.parametrize("role", ["task_model", "optimizer_model"])
def test_a_failing_server_is_an_error_and_not_a_low_score(instant_url, peer, role):
    with pytest.raises(ModelError, match="404"):
        PEERS[peer](Job(TASK, instant_url, task_calls=100, **{role: "missing"}))


def test_knn_few_shot_shows_a_row_its_nearest_training_rows(instant_url):
    asked, near = TASK.test[0], TASK.train[3:5]

    def embed(texts):
        return np.array([[float(text in (asked.text, near[0].text, near[1].text))] for text in texts])

    job = Job(TASK, instant_url, task_calls=1000)
    run = run_knn(job, [2], embed)
    system, *shown, last = run.timeline[-1].program.ask(job, asked)
    assert (system["content"], last["content"]) == (job.first.system, job.request(asked).user)
    assert [turn["role"] for turn in shown] == ["user", "assistant"] * 2
    assert all(any(row.question in turn["content"] for turn in shown) for row in near)
    assert run.task_calls == len(TASK.validation)


def test_on_the_virtual_clock_threads_call_at_once_and_their_own_work_takes_no_time():
    model = SimulatedModel("task", lambda request: "", Profile(stream=1, total=10, first_token=100))

    def work_then_ask(number):
        sum(range(100_000 * number))
        peer.answer([[{"role": "user", "content": "Hello."}]])

    job = Job(TASK, "", task_calls=8, simulated={"task": model})
    with client.running(job) as peer, ThreadPoolExecutor(4) as threads:
        list(threads.map(work_then_ask, range(8)))
    assert peer.run.task_calls == 8
    assert 200 <= peer.run.seconds < 800  # 200, unless the machine keeps a thread from running
