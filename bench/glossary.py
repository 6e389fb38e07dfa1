"""What documents add: finance questions without their formulas, with and without a glossary of them."""

import argparse
import asyncio
import re
from copy import replace
from pathlib import Path

import msgspec

from kppo_async import Model, Reply, Request, Settings, Sizes, load_task, open_model, optimize
from kppo_async.report.verdict import verdict

_ROW = re.compile(r"Use formula (.+?) to answer.*?Formula:(.+?)Question:(.+?)(?:Answer:)?$", re.DOTALL)
_INSTRUCTION = (
    "Show the working in two or three short lines of plain text. "
    "End with the number alone, to two decimals, between <answer> tags."
)
_NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}
# One prompt, one proposal a step and few recalled rows suit a model on a CPU.
_SETTINGS = Settings(
    window=5, samples=1, beam_width=1, edit_style="tags", recall_tokens=170, task_max_tokens=192
)


def prepare(source: Path, folder: Path) -> Path:
    """Writes the rows without their formulas, and returns the glossary. It comes from training rows alone."""
    folder.mkdir(parents=True, exist_ok=True)
    glossary: dict[str, str] = {}
    for split in ("test", "train"):
        rows, glossary = [], {}
        for row in msgspec.json.Decoder(dict).decode_lines((source / f"{split}.jsonl").read_bytes()):
            found = _ROW.match(row["context"].strip())
            assert found, row["context"]
            name, formula, question = (part.strip() for part in found.groups())
            glossary[name] = formula
            rows.append({"question": question.strip('". '), "answer": row["target"]})
        (folder / f"{split}.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(rows))
    file = folder.parent / "glossary.md"
    file.write_text("".join(f"# {name}\n\n{text}\n\n" for name, text in glossary.items()), encoding="utf-8")
    return file


class _Remembering:
    """The two runs ask the same of the first prompt and of recall, and a model on a CPU is slow."""

    def __init__(self, model: Model) -> None:
        self._model, self.traits = model, getattr(model, "traits", None)
        self._replies: dict[Request, Reply] = {}

    async def complete(self, request: Request) -> Reply:
        if (key := replace(request, priority=0)) not in self._replies:
            self._replies[key] = await self._model.complete(request)
        return self._replies[key]


async def compare(args: argparse.Namespace, glossary: Path) -> None:
    task = load_task(args.out / "formula", sizes=Sizes(None, args.validation_size, args.test_size))
    async with open_model(args.model, url=args.url, options=_NO_THINKING) as opened:
        model = _Remembering(opened.backend)
        for name, sources in (("with", [glossary]), ("without", [])):
            result = await optimize(
                task,
                task_model=model,
                settings=replace(_SETTINGS, steps=args.steps),
                instruction=_INSTRUCTION,
                sources=sources,
                out=args.out / name,
            )
            cited = sum(bool(note.cites) for note in result.notes)
            print(f"{name} the glossary: {len(result.notes)} notes, {cited} cited, {result.seconds:.0f} s")
            print(verdict(result), flush=True)


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench glossary", description=__doc__)
    parser.add_argument("folder", type=Path, help="the formula set's train.jsonl and test.jsonl")
    parser.add_argument("--url", help="a running server; without it, the model runs in process")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM3-3B", help="it plays both roles")
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--validation-size", type=int, default=32)
    parser.add_argument("--test-size", type=int, default=100)
    parser.add_argument("--out", type=Path, default=Path("bench-results/glossary"), help="runs resume there")
    args = parser.parse_args(argv)
    asyncio.run(compare(args, prepare(args.folder, args.out / "formula")))
