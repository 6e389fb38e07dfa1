"""Tokens a second and cache share for KPPO-shaped work, on any model and back end, beside its yardsticks.

The work is one step of judging: candidate prompts, each a common parent plus two notes, all asked the
same questions at once. Every round starts with a cold cache.
"""

import argparse
import asyncio
import json
import math
import random
import time
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, groupby
from typing import Any

from kppo_async import open_model
from kppo_async.errors import KppoError
from kppo_async.models.base import Model, Reply
from kppo_async.request import Request

OURS = "kppo_async"
PLACES = ("harbour", "orchard", "quarry", "library", "foundry", "market", "bridge", "tower")


@dataclass
class Tally:
    seconds: float = 0
    replies: list[Reply] = field(default_factory=list)

    async def time(self, work: Callable[[], Awaitable[list[Reply]]]) -> None:
        start = time.perf_counter()
        self.replies += await work()
        self.seconds += time.perf_counter() - start

    @property
    def output_rate(self) -> float:
        return sum(reply.completion_tokens for reply in self.replies) / self.seconds


def notes(rng: random.Random, count: int) -> str:
    return "".join(
        f"- The {rng.choice(PLACES)} of ward {rng.randint(100, 999)} dates to {rng.randint(1500, 1999)}.\n"
        for _ in range(count)
    )


def workload(args: argparse.Namespace, note_count: int) -> list[Request]:
    rng = random.Random(0)
    # A fresh first line keeps any cache, a server's too, from knowing the prompt already.
    parent = f"{uuid.uuid4().hex}\nYou are a helpful assistant.\n{notes(rng, note_count)}"
    questions = [
        f"Write a long history of the {rng.choice(PLACES)} of ward {100 + i}." for i in range(args.questions)
    ]
    prompts = [parent + notes(rng, 2) for _ in range(args.prompts)]
    return [Request(prompt, question, args.output_tokens) for prompt in prompts for question in questions]


async def ask_all(model: Model, requests: list[Request]) -> list[Reply]:
    replies = await asyncio.gather(*map(model.complete, requests))
    if any(reply.finish == "overflow" for reply in replies):
        raise SystemExit("the prompts do not fit this model's context: lower --prompt-tokens")
    return replies


async def warm_up(model: Model, prompt_tokens: int) -> int:
    """Runs the first, slow calls, and returns how many notes make a prompt of the wanted length."""
    short, long = await ask_all(model, [Request(notes(random.Random(1), n), "Hello.", 4) for n in (1, 11)])
    if long.prompt_tokens <= short.prompt_tokens:
        raise SystemExit("this model reports no token counts")
    return math.ceil(prompt_tokens * 10 / (long.prompt_tokens - short.prompt_tokens))


async def bare_vllm(llm: Any, prompts: list[list[int]], max_tokens: int) -> list[Reply]:
    """vLLM's engine with nothing of ours around it, and its prompts tokenized beforehand."""
    from vllm import SamplingParams
    from vllm.inputs import tokens_input
    from vllm.sampling_params import RequestOutputKind

    sampling = SamplingParams(max_tokens=max_tokens, temperature=0, output_kind=RequestOutputKind.FINAL_ONLY)

    async def ask(tokens: list[int]) -> Reply:
        (output,) = [out async for out in llm.generate(tokens_input(tokens), sampling, uuid.uuid4().hex)]
        return Reply("", len(tokens), len(output.outputs[0].token_ids), output.num_cached_tokens)

    return await asyncio.gather(*map(ask, prompts))


def plain_generate(
    model: Any, tokenizer: Any, batches: list[list[list[int]]], max_tokens: int
) -> list[Reply]:
    """transformers' `generate`, on one padded batch for each system prompt."""
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    replies = []
    for batch in batches:
        inputs = tokenizer.pad({"input_ids": batch}, padding_side="left", return_tensors="pt").to(
            model.device
        )
        output = model.generate(
            **inputs, max_new_tokens=max_tokens, do_sample=False, pad_token_id=tokenizer.pad_token_id
        )
        for tokens, row in zip(batch, output[:, inputs["input_ids"].shape[1] :].tolist(), strict=True):
            length = row.index(tokenizer.eos_token_id) + 1 if tokenizer.eos_token_id in row else len(row)
            replies.append(Reply("", len(tokens), length, 0))
    return replies


def continuous_batching(model: Any, prompts: list[list[int]], max_tokens: int) -> list[Reply]:
    """transformers' own batching engine, which shares prefixes. It stays set up between calls."""
    from transformers import ContinuousBatchingConfig, GenerationConfig

    config: Any = GenerationConfig
    greedy = config(
        max_new_tokens=max_tokens, do_sample=False, eos_token_id=model.generation_config.eos_token_id
    )
    # Its own sizes suit a GPU. On a CPU they take minutes a batch, and share no short prefix.
    is_cpu = model.device.type == "cpu"
    sizes = ContinuousBatchingConfig(page_size=32, num_blocks=1024, max_batch_tokens=512) if is_cpu else None
    outputs = model.generate_batch(
        prompts, greedy, sizes, persistent_manager=True, warmup=not is_cpu
    ).values()
    return [Reply("", len(each.prompt_ids), len(each.generated_tokens)) for each in outputs]


async def measure(args: argparse.Namespace) -> dict[str, Tally]:
    tallies: dict[str, Tally] = defaultdict(Tally, {OURS: Tally()})
    options = dict(args.option)
    opener = partial(open_model, args.model, url=args.url, backend=args.backend)
    async with opener(options=options) as model:
        backend: Any = model.backend
        kind = type(backend).__name__
        print(f"{backend.traits.name} on {kind}", flush=True)
        note_count = await warm_up(model, args.prompt_tokens)
        await ask_all(model, workload(args, note_count))  # kernels are built for each new batch shape
        for turn in range(args.rounds):
            requests = workload(args, note_count)
            arms: dict[str, Callable[[], Awaitable[list[Reply]]]] = {OURS: partial(ask_all, model, requests)}
            if kind == "VllmEngine" and "bare" in args.compare:
                prompts = [backend.chat.tokens(request) for request in requests]
                arms["bare vLLM"] = partial(bare_vllm, backend.llm, prompts, args.output_tokens)
            for name in sorted(arms, reverse=bool(turn % 2)):  # each goes first in turn
                if kind == "VllmEngine" and not await backend.llm.reset_prefix_cache():
                    raise SystemExit("vLLM did not clear its prefix cache")
                await tallies[name].time(arms[name])
    if kind == "VllmEngine" and "uncached" in args.compare:
        async with opener(options=options | {"enable_prefix_caching": False}) as model:
            await warm_up(model, args.prompt_tokens)
            await tallies["prefix caching off"].time(partial(ask_all, model, requests))
    if kind == "TransformersEngine" and {"generate", "continuous"} & set(args.compare):
        from kppo_async.models.transformers.engine import Options, load_model

        plain, tokenizer = load_model(backend.traits.name, Options(**options))
        batches = [list(map(backend.chat.tokens, same)) for _, same in groupby(requests, lambda r: r.system)]
        if "generate" in args.compare:
            generate = partial(plain_generate, plain, tokenizer)
            generate([[batches[0][0][-32:]]], 4)
            await tallies["plain generate"].time(
                lambda: asyncio.to_thread(generate, batches, args.output_tokens)
            )
        if "continuous" in args.compare:
            batched = partial(continuous_batching, plain, max_tokens=args.output_tokens)
            batched(list(map(backend.chat.tokens, workload(args, note_count))))
            await tallies["generate_batch"].time(lambda: asyncio.to_thread(batched, list(chain(*batches))))
            plain.destroy_cached_continuous_batching_manager()
    return tallies


def table(tallies: dict[str, Tally]) -> str:
    lines = [f"{'':20}calls  prompt  seconds  prompt tok/s  output tok/s  cached  ours/this"]
    for name, tally in tallies.items():
        prompt = sum(reply.prompt_tokens for reply in tally.replies)
        cached = [reply.cached_tokens for reply in tally.replies if reply.cached_tokens is not None]
        share = f"{sum(cached) / prompt:.0%}" if cached else "?"
        lines.append(
            f"{name:20}{len(tally.replies):5}{prompt // len(tally.replies):8}{tally.seconds:9.1f}"
            f"{prompt / tally.seconds:14,.0f}{tally.output_rate:14,.1f}{share:>8}"
            f"{tallies[OURS].output_rate / tally.output_rate:10.2f}x"
        )
    return "\n".join(lines)


def option(text: str) -> tuple[str, Any]:
    name, value = text.split("=", 1)
    try:
        return name, json.loads(value)
    except json.JSONDecodeError:
        return name, value


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench throughput", description=__doc__)
    parser.add_argument("--model", help="a Hugging Face id, a folder, or a server's name for its model")
    parser.add_argument("--url", help="an OpenAI-compatible server")
    parser.add_argument("--backend", choices=["auto", "vllm", "transformers"], default="auto")
    parser.add_argument(
        "--option",
        type=option,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a back-end option, such as tensor_parallel_size=2, or load_format=dummy for random weights",
    )
    parser.add_argument("--prompts", type=positive, default=2, help="candidates (the paper has up to 8)")
    parser.add_argument("--questions", type=positive, default=10, help="for each candidate")
    parser.add_argument("--prompt-tokens", type=positive, default=1400, help="the least length of a prompt")
    parser.add_argument("--output-tokens", type=positive, default=16, help="the most that a reply may have")
    parser.add_argument("--rounds", type=positive, default=4, help="the slow yardsticks get only one")
    yardsticks = ["bare", "uncached", "generate", "continuous"]
    parser.add_argument(
        "--compare",
        nargs="*",
        choices=yardsticks,
        default=yardsticks,
        help="for vLLM, its bare engine and prefix caching off; for transformers, its two ways to batch",
    )
    try:
        print(table(asyncio.run(measure(parser.parse_args(argv)))))
    except KppoError as error:
        raise SystemExit(str(error)) from error
