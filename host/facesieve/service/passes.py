"""Shared passes. There is no timer: a pass takes whatever arrived during the one before it.

Slices of requests share a pass when they agree on all that could make it fail, so one's error is never
another's.
"""

import asyncio
from bisect import bisect_right
from collections.abc import Callable
from concurrent.futures import Executor
from itertools import accumulate
from typing import Any, NamedTuple

from facesieve.gallery.allowance import OverAllowance
from facesieve.standard import Features


class Slice(NamedTuple):
    """Some of one request's queries."""

    queries: Features
    method: str  # search, identify or verify
    k: int
    limit: float  # on the distance
    options: dict[str, Any]  # the method's other arguments
    key: tuple[Any, ...]  # equal for slices that can share a pass
    most: int  # queries in a slice of this kind


class _Waiting(NamedTuple):
    asked: Slice
    answer: asyncio.Future[Any]


class Line:
    """Slices that wait for one gallery. `scan` answers a list of them, on one of `threads`.

    `width` gives the queries that fill a pass of the card, or 0.
    """

    def __init__(
        self, scan: Callable[[list[Slice]], list[Any]], threads: Executor, width: Callable[[], int]
    ) -> None:
        self._scan = scan
        self._threads = threads
        self._width = width
        self._waiting: list[_Waiting] = []
        self._task: asyncio.Task[None] | None = None

    @property
    def idle(self) -> bool:
        return self._task is None

    def ask(self, asked: Slice) -> asyncio.Future[Any]:
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(asked, answer))
        self._task = self._task or asyncio.create_task(self._drain())
        return answer

    async def _drain(self) -> None:
        while self._waiting:
            await self._answer(self._take())
        self._task = None

    async def _answer(self, batch: list[_Waiting]) -> None:
        slices = [each.asked for each in batch]
        try:
            answers = await asyncio.get_running_loop().run_in_executor(self._threads, self._scan, slices)
        except Exception as error:
            if isinstance(error, OverAllowance) and len(batch) > 1:  # each may fit by itself
                middle = len(batch) // 2
                await self._answer(batch[:middle])
                await self._answer(batch[middle:])
                return
            for each in batch:
                if not each.answer.cancelled():
                    each.answer.set_exception(error)
        else:
            for each, answer in zip(batch, answers, strict=True):
                if not each.answer.cancelled():
                    each.answer.set_result(answer)

    def _take(self) -> list[_Waiting]:
        """The oldest slice and its like. A card gets whole passes, and one is kept back to fill the next."""
        oldest, width = self._waiting[0].asked, self._width()
        alike = [each for each in self._waiting if each.asked.key == oldest.key]
        totals = list(accumulate(len(each.asked.queries) for each in alike))

        all_but_a_pass = max(width, totals[-1] - width)
        fitting = max(1, bisect_right(totals, min(2 * oldest.most, all_but_a_pass)))
        whole_passes = (n for n in range(fitting, 0, -1) if width and totals[n - 1] % width == 0)
        batch = alike[: next(whole_passes, fitting)]

        taken = {each.answer for each in batch}
        self._waiting = [each for each in self._waiting if each.answer not in taken]
        return batch
