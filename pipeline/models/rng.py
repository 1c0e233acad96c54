"""Random draws for training that do not depend on the device, or on how a batch is sliced.

Every slice of a batch makes the same sequence of draws from a separate CPU generator, and uses the
part of each draw for its rows. So threads, processes and accumulation change only rounding.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class DrawContext:
    """The generator, and the location in the whole batch of the rows that the model is given."""

    generator: torch.Generator | None = None  # None is torch's global generator
    first_row: int = 0  # index in the whole batch, before rows are repeated
    max_length: int = 0  # of the whole batch's sources and targets
    pass_count: int = 1  # each row is repeated consecutively, once for each pass

    def draw_integer(self, limit: int) -> int:
        return int(torch.randint(limit, (), generator=self.generator))


_CONTEXT = ContextVar("draw_context", default=DrawContext())  # noqa: B039


@contextmanager
def use_draw_context(context: DrawContext) -> Iterator[None]:
    """Make `context` the result of `get_draw_context`, in the current thread only."""
    token = _CONTEXT.set(context)
    try:
        yield
    finally:
        _CONTEXT.reset(token)


def get_draw_context() -> DrawContext:
    return _CONTEXT.get()
