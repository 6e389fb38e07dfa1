"""Begins a search with a note on each passage of the user's documents that the training rows lean on."""

from functools import partial
from itertools import accumulate

from kppo_async.data.task import Passage, Task
from kppo_async.engine.candidate import Candidate
from kppo_async.knowledge.compare import likeness
from kppo_async.knowledge.edits import Put
from kppo_async.knowledge.tree import Origin
from kppo_async.methods.edits.loop import better_start
from kppo_async.methods.edits.replies import MAX_NOTE_CHARS, one_line
from kppo_async.methods.lineage import RESTS_ON, share_in
from kppo_async.methods.search import Search
from kppo_async.scoring.claims import sentences
from kppo_async.scoring.replies import quote

_MOST_PASSAGES = 100
USUAL_NOTE_TOKENS, _MOST_NOTE_TOKENS = 50, 200
_ROWS_COMPARED, _COMPARED_CHARS = 100, 2000
_TOPIC = ("From the documents",)


def leaned_on(task: Task) -> dict[Passage, str]:
    """The passages that match the most rows best, each with the row that is most like it.

    An update that has such notes already reads only for its new rows, as a person may have deleted some.
    """
    earlier = task.start.program.notes.tree.notes() if task.start else []
    cited = {note.origin.cites for note in earlier if note.origin and note.origin.cites}
    new = task.start.new_rows or frozenset() if task.start and cited else None
    rows: dict[Passage, list[str]] = {}
    for row, found in task.passages.items():
        if found and found[0].place not in cited and (new is None or row in new):
            rows.setdefault(found[0], []).append(row)

    def likest(passage: Passage) -> str:
        said = passage.with_heading
        return max(rows[passage][:_ROWS_COMPARED], key=lambda row: likeness(row[:_COMPARED_CHARS], said))

    return {each: likest(each) for each in sorted(rows, key=lambda each: -len(rows[each]))[:_MOST_PASSAGES]}


async def start_from_passages(search: Search) -> Candidate:
    """The first prompt with those notes, if validation prefers that.

    Waiting for failures would reach few passages, and a right note often fails its one row by chance.
    """
    if not (search.steps and search.task.passages):
        return search.first
    wanted = await search.compute(partial(leaned_on, search.task))
    notes = await search.together(_note(search, passage, row) for passage, row in wanted.items())
    return await better_start(search, search.first, list(filter(None, notes)))


async def _note(search: Search, passage: Passage, row: str) -> Put | None:
    message = search.templates.message("passage", heading=quote(passage.heading), passage=quote(passage.text))
    reply = await search.ask(
        "edits", 0, passage, [message], temperature=0.0, max_tokens=_MOST_NOTE_TOKENS, whole_until=". "
    )
    if reply is None:
        return None
    beginnings = accumulate(f"{each} " for each in sentences(reply))  # a wordy optimizer adds its own asides
    supported = [each for each in map(one_line, beginnings) if share_in(passage, each) >= RESTS_ON]
    if not (text := max((each for each in supported if len(each) <= MAX_NOTE_CHARS), key=len, default="")):
        search.drop(0, "a note that its passage does not support", reply)
        return None
    search.usable += 1
    return Put(text, _TOPIC, origin=Origin(0, row, cites=passage.place))
