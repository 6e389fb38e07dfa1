"""The peers' line to the server. It is as lean as ours, so that they lose no time to an HTTP library."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import replace
from itertools import count
from threading import Thread
from typing import Any

import aiohttp
import msgspec

from kppo_async.errors import InputError, ModelError
from kppo_async.knowledge.program import up_to_stop
from kppo_async.knowledge.reasoning import visible
from kppo_async.methods.edits.method import EDITS
from kppo_async.models.base import Reply
from kppo_async.models.http.replies import read_completion
from kppo_async.request import Request, response_format
from kppo_async.scoring.example import Example

from ..job import Asker, Job, Messages, Moment, Run
from ..server import as_request
from ..simulated.clock import VirtualLoop


class _Halt(BaseException):
    """Time is up, or the server failed. The peers would catch an Exception, and score the row as wrong."""


def open_session() -> aiohttp.ClientSession:
    # vLLM closes a connection after 5 idle seconds, so ours go sooner.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
    return aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(total=None))


async def chat(
    session: aiohttp.ClientSession, url: str, model: str, messages: Messages, limits: Request
) -> Reply:
    """Takes all but its text from `limits`."""
    body: dict[str, Any] = {"model": model, "messages": messages, "max_tokens": limits.max_tokens}
    body |= {"temperature": limits.temperature, "seed": limits.seed}
    if limits.stop:
        body["stop"] = [limits.stop]
    if limits.schema:
        body["response_format"] = response_format(limits.schema)
    async with session.post(f"{url.rstrip('/')}/chat/completions", json=body) as response:
        content = await response.read()
    if response.status == 200 and (completion := read_completion(msgspec.json.decode(content))):
        return completion.reply(completion.text)
    if response.status == 400 and b"context length" in content:
        return Reply("", finish="overflow")
    raise ModelError(f"{url} answered {response.status}: {content[:300].decode(errors='replace')}")


def final_text(job: Job, reply: Reply) -> str:
    stop = job.request(job.task.train[0]).stop
    return up_to_stop(visible(reply.text), stop if reply.finish == "stop" else None)


def gold_reply(job: Job, row: Example) -> str:
    """The right answer, in the form that the row's instruction asks for."""
    if job.request(row).schema:
        return job.task.kind.gold(row)
    if "<answer>" not in job.program.instruction_for(row.choices):
        return f"{row.answer}. {row.answer_text}" if row.choices else row.answer
    return f"{row.answer_text}\n" * bool(row.choices) + f"<answer>{row.answer}</answer>"


class Client:
    """Blocking calls for a peer's threads. It keeps the run's clock, counts and timeline."""

    def __init__(self, job: Job, loop: asyncio.AbstractEventLoop, session: aiohttp.ClientSession) -> None:
        self.run = Run([Moment(0.0, job.first)])
        self._job, self._loop, self._session = job, loop, session
        self._task_limits = job.request(job.task.train[0])
        self._seeds = count(job.settings.seed << 20)
        self._started = loop.time()

    @property
    def seconds(self) -> float:
        return self._loop.time() - self._started

    @property
    def is_spent(self) -> bool:
        job = self._job
        return self.seconds >= (job.seconds or float("inf")) or (
            job.task_calls is not None and self.run.task_calls >= job.task_calls
        )

    def improved(self, program: Asker) -> None:
        self.run.timeline.append(Moment(self.seconds, program))

    def answer(self, chats: Iterable[Messages]) -> list[str]:
        """The task model's replies, asked all at once and decoded as ours are."""
        replies = self._ask(self._job.task_model, [(each, self._task_limits) for each in chats], "task")
        return [final_text(self._job, each) for each in replies]

    def advise(self, chats: Iterable[Messages], max_tokens: int) -> list[str]:
        # Both peers expect a temperature of 1. A small model gets the one that suits it in `kppo-edits`.
        limits = Request("", "", max_tokens, EDITS.temperature if self._job.is_slow else 1.0)
        calls = [(each, replace(limits, seed=next(self._seeds))) for each in chats]
        return [visible(reply.text) for reply in self._ask(self._job.optimizer_model, calls, "optimizer")]

    def _ask(self, model: str, calls: list[tuple[Messages, Request]], role: str) -> list[Reply]:
        async def one(messages: Messages, limits: Request) -> Reply:
            self.run.task_calls += role == "task"
            if simulated := self._job.simulated:
                asked = as_request({"messages": messages})
                reply = await simulated[model].complete(replace(limits, system=asked.system, user=asked.user))
            else:
                reply = await chat(self._session, self._job.url, model, messages, limits)
            self.run.tokens += reply.prompt_tokens + reply.completion_tokens
            self.run.optimizer_written += reply.completion_tokens * (role == "optimizer")
            return reply

        async def every() -> list[Reply]:
            left = None if self._job.seconds is None else self._job.seconds - self.seconds
            return await asyncio.wait_for(asyncio.gather(*(one(*call) for call in calls)), left)

        if self.seconds >= (self._job.seconds or float("inf")):
            raise _Halt
        try:
            return asyncio.run_coroutine_threadsafe(every(), self._loop).result()
        except TimeoutError:
            raise _Halt from None
        except (ModelError, aiohttp.ClientError) as error:
            raise _Halt from error


@contextmanager
def running(job: Job) -> Iterator[Client]:
    """Starts the clock. At the job's deadline, the calls in flight are aborted and the block ends."""
    if job.task.metric or job.task.kind.name == "judged":
        raise InputError("The peers run only on tasks with built-in scoring and no judge.")
    if job.seconds is None and job.task_calls is None:
        raise InputError("A peer needs a limit: seconds or task_calls.")

    async def opened() -> aiohttp.ClientSession:
        return open_session()

    async def closed() -> None:
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)
        await session.close()

    loop = VirtualLoop(has_threads=True) if job.simulated else asyncio.new_event_loop()
    thread = Thread(target=loop.run_forever, daemon=True)
    thread.start()
    session = asyncio.run_coroutine_threadsafe(opened(), loop).result()
    client = Client(job, loop, session)
    try:
        yield client
    except _Halt as halt:
        if halt.__cause__:
            raise ModelError(f"A peer's call failed: {halt.__cause__}") from halt.__cause__
    finally:
        client.run.seconds = client.seconds
        asyncio.run_coroutine_threadsafe(closed(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
