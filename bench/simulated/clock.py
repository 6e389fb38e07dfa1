"""An event loop on a virtual clock, so that an hour of waiting takes no time and computing takes none."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from selectors import DefaultSelector, SelectorKey
from typing import Any

_GLANCE = 0.002  # real seconds


class _Selector(DefaultSelector):
    def __init__(self, has_threads: bool) -> None:
        super().__init__()
        self.now, self._has_threads = 0.0, has_threads

    def select(self, timeout: float | None = None) -> list[tuple[SelectorKey, int]]:
        if not timeout:
            return super().select(timeout)
        while self._has_threads:
            cpu = time.process_time()
            if events := super().select(_GLANCE):
                return events
            if time.process_time() - cpu < _GLANCE / 4:
                break
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self, *, has_threads: bool = False) -> None:
        """With threads that call into the loop, the clock stands still until they are all waiting."""
        self._clock = _Selector(has_threads)
        super().__init__(self._clock)

    def time(self) -> float:
        return self._clock.now

    def run_in_executor[T](self, executor: Any, func: Callable[..., T], *args: Any) -> asyncio.Future[T]:  # type: ignore[override]
        """At once, as virtual time would race ahead of a thread."""
        done: asyncio.Future[T] = self.create_future()
        try:
            done.set_result(func(*args))
        except Exception as error:
            done.set_exception(error)
        return done


def run_virtual[T](work: Coroutine[Any, Any, T]) -> T:
    return asyncio.run(work, loop_factory=VirtualLoop)
