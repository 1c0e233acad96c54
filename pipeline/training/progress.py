"""A progress bar with the remaining time, or periodic log lines if stdout is not a terminal."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

# The first steps are slow, so the step rate is measured after a warmup period.
_WARMUP_SECONDS, _ESTIMATE_DELAY_SECONDS, _LOG_INTERVAL_SECONDS = 1, 4, 30


class Progress:
    def __init__(self, bar: progress.Progress, start_step: int, step_count: int) -> None:
        self._bar, self._step_count = bar, step_count
        self._task = bar.add_task("training", completed=start_step, total=step_count, loss="")
        self._start_time = time.monotonic()
        self._rate_origin = self._start_time, start_step
        self._is_warmed_up = self._has_estimated = False
        self._next_log_time = self._start_time + _LOG_INTERVAL_SECONDS

    def advance(self, step: int, loss: float) -> None:
        self._bar.update(self._task, completed=step, loss=f"loss {loss:.2f}")
        now, (origin_time, origin_step) = time.monotonic(), self._rate_origin
        remaining_seconds = (now - origin_time) / (step - origin_step) * (self._step_count - step)
        if not self._is_warmed_up:
            self._rate_origin = (now, step)
            self._is_warmed_up = now - self._start_time >= _WARMUP_SECONDS
        elif not self._has_estimated and now - self._start_time >= _ESTIMATE_DELAY_SECONDS:
            self._has_estimated = True
            duration = _format_duration(remaining_seconds + now - self._start_time)
            self.print_message(f"Expected time: about {duration}, plus validation.")
        elif self._bar.disable and now >= self._next_log_time:
            self._next_log_time = now + _LOG_INTERVAL_SECONDS
            duration = _format_duration(remaining_seconds)
            self.print_message(
                f"step {step:,}/{self._step_count:,}: loss {loss:.2f}, {duration} left"
            )

    def print_message(self, text: str) -> None:
        self._bar.console.print(text, markup=False, highlight=False, soft_wrap=True)


@contextmanager
def show_progress(start_step: int, step_count: int) -> Iterator[Progress]:
    """Display progress from `start_step` to `step_count` for the duration of the block."""
    console = Console()
    bar = progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        "{task.fields[loss]}",
        progress.TimeRemainingColumn(),
        "left",
        console=console,
        refresh_per_second=2,
        transient=True,
        disable=not console.is_terminal,
    )
    with bar:
        yield Progress(bar, start_step, step_count)


def _format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 6000 else f"{seconds / 3600:.1f} hours"
