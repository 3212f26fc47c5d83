"""Progress bars on standard error."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from rich.console import Console, RenderableType
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.text import Text

_hidden = ContextVar("progress_hidden", default=False)


@contextmanager
def hide_progress(hide: bool = True) -> Iterator[None]:
    token = _hidden.set(hide or _hidden.get())
    try:
        yield
    finally:
        _hidden.reset(token)


class Advance(Protocol):
    """Moves a bar on by `count`. A `status` takes the place of the line below the bar."""

    def __call__(self, count: int, status: str = "", /) -> None: ...


class _Bar(Progress):
    status = ""

    def get_renderables(self) -> Iterator[RenderableType]:
        yield from super().get_renderables()
        if self.status:
            yield Text(f"  {self.status}")


@contextmanager
def progress_bar(description: str, total: int) -> Iterator[Advance]:
    """Yields a function that advances the bar. Bars opened inside this one stay hidden."""
    if _hidden.get():
        yield lambda count, status="": None
        return
    bar = _Bar(
        TextColumn("{task.description:<28}", markup=False),
        BarColumn(bar_width=20),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        console=Console(stderr=True),
        redirect_stdout=False,
        refresh_per_second=4,
    )

    def advance(count: int, status: str = "") -> None:
        bar.status = status or bar.status
        bar.advance(task, count)

    with bar, hide_progress():
        task = bar.add_task(description, total=total)
        yield advance


@contextmanager
def quiet(*libraries: Any) -> Iterator[None]:
    """Turn off the warnings and progress bars of Hugging Face's libraries."""
    with ExitStack() as stack:
        for logging in (library.utils.logging for library in libraries):
            stack.callback(logging.set_verbosity, logging.get_verbosity())
            if logging.is_progress_bar_enabled():
                stack.callback(logging.enable_progress_bar)
            logging.set_verbosity_error()
            logging.disable_progress_bar()
        yield
