"""Every finished call of a run, in SQLite. Resuming is running again with these answering."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from kppo_async.engine.accountant import Purpose
from kppo_async.errors import RunFolderError, StorageError
from kppo_async.models.base import Reply

FILE = "journal.sqlite"
FORMAT = 2
_SMALLEST_PAGE = 512
_COMMIT_GAP = 0.004  # seconds; a busy journal then writes many calls at once
_SCHEMA = f"""
BEGIN;
CREATE TABLE calls (
    key BLOB NOT NULL, role TEXT NOT NULL, stage TEXT NOT NULL, step INTEGER NOT NULL,
    started REAL NOT NULL, ended REAL NOT NULL, text TEXT NOT NULL, prompt_tokens INTEGER NOT NULL,
    completion_tokens INTEGER NOT NULL, cached_tokens INTEGER, cache_write_tokens INTEGER NOT NULL,
    finish TEXT NOT NULL
);
CREATE TABLE facts (key BLOB NOT NULL, value TEXT NOT NULL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_ADD_CALL = f"INSERT INTO calls VALUES ({', '.join('?' * 12)})"
_ADD_FACT = "INSERT INTO facts VALUES (?, ?)"

_Write = tuple[str, tuple[object, ...]]


class Entry(NamedTuple):
    key: bytes
    purpose: Purpose
    started: float
    ended: float
    reply: Reply


class Journal:
    """One thread owns the connection, so that the event loop never waits for the disk."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.entries: list[Entry] = []
        """As found on opening."""
        self.added: dict[object, int | None] = {}
        """The row of each call that has been written since then, by its key."""
        self.facts: dict[bytes, str] = {}
        """What else a replay cannot work out again: a metric's verdicts and the time of each step."""
        self.old_identity: dict[str, str] | None = None
        """Which run a journal of format 1 belongs to. Later ones leave that to the manifest."""
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="kppo-journal")
        self._db: sqlite3.Connection | None = None
        self._batch: list[_Write] = []
        self._waiting: list[asyncio.Future[None]] = []
        self._writer: asyncio.Task[None] | None = None

    def add(self, entry: Entry) -> asyncio.Future[None]:
        """The future is done once the entry would survive a kill. Cancelling it loses nothing."""
        key, purpose, started, ended, reply = entry
        counts = reply.prompt_tokens, reply.completion_tokens, reply.cached_tokens, reply.cache_write_tokens
        values = (key, *structs.astuple(purpose), started, ended, reply.text, *counts, reply.finish)
        return self._write(_ADD_CALL, values)

    def add_fact(self, key: bytes, value: str) -> asyncio.Future[None]:
        return self._write(_ADD_FACT, (key, value))

    def _write(self, statement: str, values: tuple[object, ...]) -> asyncio.Future[None]:
        self._batch.append((statement, values))
        self._waiting.append(done := asyncio.get_running_loop().create_future())
        self._writer = self._writer or asyncio.create_task(self._drain())
        return done

    async def _drain(self) -> None:
        while self._batch:
            batch, waiting = self._batch, self._waiting
            self._batch, self._waiting = [], []
            try:
                await self._in_thread(self._commit, batch)
                failure = None
            except StorageError as error:
                failure = error
            for done in waiting:
                if not done.done():
                    done.set_exception(failure) if failure else done.set_result(None)
            await asyncio.sleep(_COMMIT_GAP)
        self._writer = None

    def _in_thread[T](self, work: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            code = getattr(error, "sqlite_errorcode", None)
            if code == sqlite3.SQLITE_BUSY:
                raise RunFolderError(f"{self.folder} is in use by another run.") from None
            if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
                raise self._damaged(error) from None
            raise StorageError(
                f"Cannot write to {self.folder}: {error}. Mend that, then run the same command to go on."
            ) from None

    def _damaged(self, cause: object) -> RunFolderError:
        return RunFolderError(
            f"{self.folder / FILE} is damaged or is no journal: {cause}. Restore it from a copy, or start "
            "anew with another --out. The folder's other files are still good."
        )

    def _commit(self, batch: list[_Write]) -> None:
        assert self._db
        with self._named_errors(), self._db:
            rows = [self._db.execute(*write).lastrowid for write in batch]
        for (statement, values), row in zip(batch, rows, strict=True):
            if statement == _ADD_CALL:
                self.added.setdefault(values[0], row)

    async def reply(self, key: bytes) -> Reply:
        """Of a call in `added`."""
        return await self._in_thread(self._read, self.added[key])

    def _read(self, row: int | None) -> Reply:
        assert self._db
        with self._named_errors():
            return Reply(*self._db.execute("SELECT * FROM calls WHERE rowid = ?", (row,)).fetchone()[6:])

    def _open(self) -> None:
        with self._named_errors():
            self.folder.mkdir(parents=True, exist_ok=True)
            # SQLite reads a page that is cut short as if it ended in zeros. Its log can mend a torn one.
            file, log = self.folder / FILE, self.folder / f"{FILE}-wal"
            if file.exists() and file.stat().st_size % _SMALLEST_PAGE and not log.exists():
                raise self._damaged("it ends in the middle of a page")
            self._db = db = sqlite3.connect(file, timeout=0)
            # The lock lasts until the process ends, however it ends. It also lets WAL work on NFS.
            db.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "BEGIN EXCLUSIVE; COMMIT;"
            )
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT:
                raise RunFolderError(f"{self.folder} was written by a newer kppo-async. Upgrade to open it.")
            if version == 0:
                db.executescript(_SCHEMA)
            rows = db.execute("SELECT * FROM calls ORDER BY rowid").fetchall()
            if any(type(row[6]) is not str or type(row[-1]) is not str for row in rows):
                raise self._damaged("a row is cut short")
            self.entries = [
                Entry(row[0], Purpose(*row[1:4]), row[4], row[5], Reply(*row[6:])) for row in rows
            ]
            self.facts = dict(db.execute("SELECT key, value FROM facts"))
            if version == 1:
                self.old_identity = dict(db.execute("SELECT name, value FROM identity"))

    async def take_over(self, *, keep_calls: bool) -> None:
        """Marks the journal as this release's. It comes before the first call is added."""
        if not keep_calls:
            self.entries, self.facts = [], {}
        wipe = "" if keep_calls else "DELETE FROM calls; DELETE FROM facts;"
        await self._in_thread(self._run, f"BEGIN; {wipe} PRAGMA user_version = {FORMAT}; COMMIT;")

    def _run(self, script: str) -> None:
        assert self._db
        with self._named_errors():
            self._db.executescript(script)

    def _close(self) -> None:
        if self._db:
            self._db.close()


@asynccontextmanager
async def open_journal(folder: Path) -> AsyncIterator[Journal]:
    """Locks the folder for as long as it is open."""
    journal = Journal(folder)
    try:
        # The first job starts the thread, which blocks. Many runs doing so at once would stall the loop.
        await asyncio.to_thread(journal._thread.submit, lambda: None)
        await journal._in_thread(journal._open)
        yield journal
    finally:
        try:
            if journal._writer:
                await asyncio.shield(journal._writer)
        finally:
            closed = journal._in_thread(journal._close)
            journal._thread.shutdown(wait=False)
            await asyncio.shield(closed)
