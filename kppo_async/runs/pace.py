"""How much of a run is left."""

from kppo_async.engine.caller import Progress
from kppo_async.engine.tempo import work_of
from kppo_async.methods.method import Work
from kppo_async.runs.standings import Standings

_RECENT_STEPS = 10
_NOT_SPARED = 0.6  # of a step's task calls, after early cancel
_TEMPLATE, _FAILURE = 300, 200  # tokens that the optimizer reads
_RESERVE_AGE = 20  # calls between two counts of the rows to reserve for


class Pace:
    def __init__(self, standings: Standings, work: Work) -> None:
        self._standings, self._search, self._work = standings, standings.search, work
        self._began: float | None = None
        self._is_searching = True
        self._rows, self._age, self._after_steps = 0.0, 0, True

    def begin_search(self) -> None:
        self._began = self._search.caller.meter.seconds

    def end_search(self) -> None:
        self._is_searching = False

    def rows_to_reserve(self) -> float:
        """It is asked before each call, and counting takes as long as there are held-out rows."""
        after_steps = not self._search.is_choosing_start
        if self._age % _RESERVE_AGE == 0 or after_steps != self._after_steps:
            self._rows, self._after_steps = self._standings.rows_left(after_steps=after_steps), after_steps
        self._age += 1
        return self._rows

    def progress(self) -> Progress:
        meter, progress = self._search.caller.meter, self._search.evaluator.progress()
        if not (row := meter.tempo.row_seconds):
            return progress
        rows, is_scoring = self._standings.rows_left(), progress.phase == "scoring"
        scoring = meter.tempo.seconds_for(rows, meter.seconds, are_under_way=is_scoring)
        return progress._replace(seconds_left=self._search_seconds(row) + scoring)

    def _search_seconds(self, row: float) -> float:
        search, meter, work = self._search, self._search.caller.meter, self._work
        if search.has_ended or not self._is_searching:
            return 0.0
        began = meter.seconds if self._began is None else self._began
        ends = [0.0 if search.history and began > search.history[0].seconds else began]
        ends += (step.seconds for step in search.history)
        # Steps that run at once end in waves, so time is counted in whole waves.
        at_once, done = min(work.steps_at_once, search.steps) or 1, len(search.history)
        waves = ends[::at_once][-max(_RECENT_STEPS // at_once, 3) :]
        if len(waves) > 1:
            step = (waves[-1] - waves[0]) / (len(waves) - 1) / at_once
        elif search.history:
            step = (ends[-1] - ends[0]) / at_once
        else:
            call = work_of(_TEMPLATE + _FAILURE * work.failures_read, work.tokens_written) / (
                meter.tempo.row_work or 1
            )
            step = row * (_NOT_SPARED * work.task_calls + work.optimizer_calls * call)
        left = (self._standings.last_step - done + done % at_once) / at_once
        if not search.history:  # the first wave has one prompt to improve, and not a whole beam
            left -= 1 - 1 / search.settings.beam_width
        elif done >= at_once:  # the steps in flight are half done by then
            left = max(left - (1 - 1 / at_once) / 2, 1 / at_once)
        wave, under_way = step * at_once, meter.seconds - waves[-1]
        return max(left * wave - under_way, (left - 0.75) * max(wave, under_way), 0.0)
