"""Puts a finished search together as a Result, and the program to use."""

from collections import Counter
from copy import replace
from statistics import fmean

from kppo_async.engine.accountant import Role, Usage
from kppo_async.engine.caller import Caller
from kppo_async.engine.candidate import Candidate
from kppo_async.engine.grader import Outcome
from kppo_async.engine.ranking import learning_gain
from kppo_async.knowledge.notes_file import in_use
from kppo_async.knowledge.program import Program
from kppo_async.methods import lineage
from kppo_async.result import (
    FORMAT,
    Accounts,
    Answer,
    LedgerLine,
    ModelTokens,
    Result,
    ScoredRow,
    Scores,
    StopReason,
    TaskInfo,
    TestScores,
    Tokens,
)
from kppo_async.runs.breakdown import Pairs, commonest_row, confusions, label_scores, score_of_copying
from kppo_async.runs.standings import Standings
from kppo_async.scoring.interval import paired_interval
from kppo_async.settings import Budget


def summarize(standings: Standings, budget: Budget, stop_reason: StopReason) -> tuple[Result, Program]:
    search, choice, recalling = standings.search, standings.choose(), standings.recalling
    task, first, program = search.task, search.first, standings.program(choice)
    program = lineage.cited(program, task.passages)
    contenders, weights = (first, choice.returned, choice.learned), task.kind.weights(task.test)
    pairs, recalled = _pairs(standings, choice.returned), _pairs(standings, recalling)
    differences = [after.score - before.score for before, after in pairs]
    initial, final, learned = (standings.score(each, task.test) for each in contenders)
    learned_program = lineage.cited(lineage.traced(choice.learned), task.passages) if choice.learned else None
    noted = learned_program or (first.program if task.start else None)
    noted = noted and replace(noted, notes=in_use(replace(noted, recall=program.recall)))
    commonest, shipped = commonest_row(task.train), recalled if program.recall else pairs
    result = Result(
        format=FORMAT,
        task=TaskInfo(
            task.name,
            task.provenance,
            len(task.train),
            len(task.validation),
            len(task.test),
            first.program.instruction_for(task.test[0].choices),
            task.kind.describe(),
        ),
        settings=search.settings,
        budget=budget,
        stop_reason=stop_reason,
        seconds=search.caller.meter.seconds,
        prompt=choice.returned.program.prompt,
        first_prompt=first.program.prompt,
        learned_prompt=learned_program.prompt if learned_program else None,
        first_prompt_won=choice.learned not in (None, choice.returned),
        validation=Scores(
            *(standings.score(each, task.validation) for each in contenders),
            recall=standings.score(recalling, task.validation),
        ),
        test=TestScores(
            initial,
            final,
            learned,
            interval=paired_interval(differences, weights) if pairs else None,
            fixed=sum(difference > 0 for difference in differences),
            broken=sum(difference < 0 for difference in differences),
            unreadable_initial=sum(before.prediction is None for before, _ in pairs),
            unreadable_final=sum(after.prediction is None for _, after in pairs),
            judged_initial=sum(before.was_judged for before, _ in pairs),
            judged_final=sum(after.was_judged for _, after in pairs),
            commonest=score_of_copying(task, task.test, [commonest] * len(task.test)),
            recall=standings.score(recalling, task.test),
            recall_interval=paired_interval([new.score - old.score for old, new in recalled], weights)
            if recalled
            else None,
            nearest=standings.neighbours.copied_score(task, task.test) if standings.neighbours else None,
            commonest_answer=commonest.answer,
            is_balanced=len(set(weights)) > 1,
        ),
        learning_gain=_gain(standings, choice.returned),
        added_tokens=_added_tokens(pairs),
        tokens=accounts(search.caller),
        dropped=dict(Counter(each.reason for each in search.dropped if each.whole)),
        usable=search.usable,
        dropped_proposals=sorted(search.dropped),
        notices=list(search.caller.notices.values()),
        history=search.history,
        notes=lineage.notes_of(noted, task.train) if noted else [],
        changes=lineage.changes(choice.learned) if choice.learned else [],
        test_rows=[
            ScoredRow(
                old.example.text,
                old.example.answer,
                answer(old),
                answer(new),
                answer(recalled[index][1]) if recalled else None,
            )
            for index, (old, new) in enumerate(pairs)
        ],
        uses_recall=program.recall is not None,
        added_tokens_recall=_added_tokens(recalled),
        earlier_prompt=choice.passed_over.program.prompt if choice.passed_over else None,
        labels=label_scores(shipped) if task.kind.has_classes else [],
        confusions=confusions(shipped) if task.kind.has_classes else [],
    )
    if task.start and pairs:
        rows = zip(task.test, result.test_rows, strict=True)
        lost = [each for row, each in rows if row in task.start.was_right and result.shipped(each).score < 1]
        result = replace(result, regressions=lost)
    return result, program


def _pairs(standings: Standings, candidate: Candidate | None) -> Pairs:
    """Nothing, unless both it and the first prompt have been scored on every test row."""
    first, rows = standings.search.first, standings.search.task.test
    if candidate is None or None in (standings.score(first, rows), standings.score(candidate, rows)):
        return []
    return [(first.prompt.outcomes[row], candidate.prompt.outcomes[row]) for row in rows]


def _added_tokens(pairs: Pairs) -> float | None:
    answered = [(old, new) for old, new in pairs if not (old.was_refused or new.was_refused)]
    return (
        fmean(new.reply.prompt_tokens - old.reply.prompt_tokens for old, new in answered)
        if answered
        else None
    )


def answer(outcome: Outcome) -> Answer:
    return Answer(outcome.text, outcome.prediction, outcome.score)


def _gain(standings: Standings, candidate: Candidate) -> float | None:
    updates = []
    for parent, child in candidate.updates():
        before, after = standings.score(parent, child.batch), standings.score(child, child.batch)
        if before is None or after is None:
            return None
        updates.append((before, after))
    return learning_gain(updates) if updates else None


def accounts(caller: Caller) -> Accounts:
    accountant = caller.accountant

    def tokens(usage: Usage) -> Tokens:
        return Tokens(usage.calls, usage.prompt, usage.completion)

    def model_tokens(role: Role) -> ModelTokens:
        usage, price = accountant.computed[role], accountant.prices[role]
        return ModelTokens(
            usage.calls,
            usage.prompt,
            usage.completion,
            model=caller.models[role].traits.name,
            cached=usage.cached,
            cost=usage.cost_at(price),
            cost_uncached=replace(usage, cached=0, cache_write=0).cost_at(price),
            aborted=accountant.aborted[role],
            asked=tokens(accountant.asked[role]),
            skipped=tokens(accountant.skipped if role == "task" else Usage()),
        )

    ledger = [
        LedgerLine(
            usage.calls,
            usage.prompt,
            usage.completion,
            purpose.role,
            purpose.stage,
            purpose.step,
            usage.cached,
            usage.cost_at(accountant.prices[purpose.role]),
        )
        for purpose, usage in sorted(accountant.ledger.items(), key=lambda item: (item[0].step, item[0]))
    ]
    return Accounts(model_tokens("task"), model_tokens("optimizer"), ledger)
