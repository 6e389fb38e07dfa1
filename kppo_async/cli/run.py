"""The `run` command."""

import asyncio
import re
from contextlib import closing
from copy import replace
from pathlib import Path

import click

from kppo_async.cli.inputs import Given, budget_from, settings_from, task_from
from kppo_async.cli.models import expected_traits, open_models, run_async
from kppo_async.cli.progress import RunProgress, Status
from kppo_async.cli.terminal import dollars, duration, printable
from kppo_async.data.task import Task
from kppo_async.engine.accountant import ROLES
from kppo_async.engine.budget import require_prices
from kppo_async.engine.caller import digest
from kppo_async.methods.edits.method import for_groups
from kppo_async.methods.registry import resolve
from kppo_async.methods.search import first_program
from kppo_async.report.verdict import counted, label_summary, verdict
from kppo_async.result import Result
from kppo_async.runs import folder, programs
from kppo_async.runs.forecast import forecast
from kppo_async.runs.identity import fingerprint
from kppo_async.runs.inputs import as_asked
from kppo_async.runs.optimization import optimize
from kppo_async.runs.preparation import prepared
from kppo_async.runs.rehearsal import require_same_questions
from kppo_async.runs.saved import load_manifest
from kppo_async.settings import Budget, Settings


def file_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "-", text).strip("-") or "task"


def run_command(given: Given) -> None:
    settings, budget = settings_from(given), budget_from(given)
    task = as_asked(task_from(given), settings)
    if given["start_from"] and not (given["task_model"] or given["task_url"]):
        given = {**given, "task_model": load_manifest(given["start_from"]).task_model}
    model = expected_traits(given)[0].name if given["start_from"] and given["task_model"] else ""
    task = prepared(task, settings, given["start_from"], given["source"], model)
    resolved = resolve(settings, task)
    if given["dry_run"]:
        click.echo(printable(_dry_run(given, task, resolved)))
        return
    name = [
        file_name(task.name),
        resolved.method,
        settings.prune and "prune",
        settings.seed and f"seed{settings.seed}",
        task.start and f"update-{digest(task.start.program.prompt, fingerprint(task.train)).hex()[:6]}",
    ]
    out = given["out"] or Path("runs", "-".join(str(part) for part in name if part))
    click.echo(printable(_summary(run_async(_run(given, task, settings, budget, out)), out)))


async def _run(given: Given, task: Task, settings: Settings, budget: Budget, out: Path) -> Result:
    # All that can be settled without a model is settled first: loading one may take minutes.
    traits = expected_traits(given)
    require_prices(budget, {"task": traits[0].price, "optimizer": traits[1].price})
    is_named = all(given[f"{role}_model"] or not given[f"{role}_url"] for role in ("task", "optimizer"))
    if is_named and await asyncio.to_thread(out.exists):
        async with folder.claim(out, task, settings, *traits) as claim:
            if result := claim.finished_result(budget):
                click.echo(f"{out} holds this run, finished. More --steps would extend it.", err=True)
                return result
            if claim.began_as == 1 and claim.manifest is None:
                await require_same_questions(claim)
    async with open_models(given) as (task_model, optimizer_model):
        with closing(Status()) as status:
            return await optimize(
                task,
                task_model=task_model,
                optimizer_model=optimizer_model,
                settings=settings,
                budget=budget,
                out=out,
                on_event=RunProgress(status),
            )


def _summary(result: Result, out: Path) -> str:
    lines = [
        verdict(result),
        *label_summary(result),
        "",
        result.task.provenance,
        f"{counted(len(result.history), 'step')} and {counted(len(result.notes), 'note')} "
        f"in {duration(result.seconds)}.",
    ]
    for role, used in (("Task model", result.tokens.task), ("Optimizer", result.tokens.optimizer)):
        cached = (
            f" ({used.cached / used.prompt:.0%} cached)" if used.cached is not None and used.prompt else ""
        )
        cost = "" if used.cost == 0 else f", {dollars(used.cost)}"
        tokens = f"{used.prompt:,} tokens in{cached}, {used.completion:,} out"
        lines.append(f"{role}: {counted(used.calls, 'call')}, {tokens}{cost}.")
    if result.dropped:
        reasons = ", ".join(f"{count} × {why}" for why, count in result.dropped.items())
        usable = "" if result.usable is None else f"{result.usable:,} usable; "
        lines.append(f"Proposals: {usable}dropped: {reasons}. The report shows each one.")
    if parts := sum(not each.whole for each in result.dropped_proposals):
        lines.append(f"{counted(parts, 'line')} of usable proposals left out: the report says why.")
    return "\n".join(
        [
            *lines,
            "",
            f"Prompt: {out / folder.PROMPT}",
            f"Program: {out / programs.FILE}",
            f"Notes: {out / folder.NOTES}",
            f"Report: {out / folder.REPORT}",
        ]
    )


def _dry_run(given: Given, task: Task, settings: Settings) -> str:
    request = first_program(task, settings).build(task.train[0].question, task.train[0].choices)
    lines = [
        f"{task.name}: {len(task.train):,} train, {len(task.validation):,} validation "
        f"and {len(task.test):,} test rows.",
        f"Kind of task: {task.kind.describe()}.",
        task.provenance,
        *(f"note: {message}" for message in task.notices),
        "",
        f"--- system\n{request.system}\n--- user\n{request.user}\n--- right answer\n{task.train[0].answer}",
        "",
        f"A rough forecast for {settings.steps} steps of {settings.method}, with no call spared or cached:",
    ]
    lines += _forecast_lines(given, task, settings)
    plain = replace(settings, edit_style="plain")
    could_be_plain = settings.edit_style == "auto" and not for_groups(task, settings)
    if could_be_plain and forecast(task, plain) != forecast(task, settings):
        lines += [
            "If the optimizer proves too small to write edits in tags:",
            *_forecast_lines(given, task, plain),
        ]
    return "\n".join(lines)


def _forecast_lines(given: Given, task: Task, settings: Settings) -> list[str]:
    return [
        f"  {role} model {traits.name}: {usage.calls:,} calls, {usage.prompt:,} tokens in, "
        f"{usage.completion:,} out, {dollars(usage.cost_at(traits.price))}"
        for role, traits, usage in zip(ROLES, expected_traits(given), forecast(task, settings), strict=True)
    ]
