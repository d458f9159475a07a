"""The terminal, or the pipe that stands in for it."""

import os
import sys
from collections.abc import Callable, Iterable
from typing import IO, Any, cast, override

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import Segment, Segments
from rich.table import Table

from sweeps.views.wording import printable

PIPE_WIDTH = 10_000


def make_console(stderr: bool = False) -> Console:
    """Text is never markup. In a pipe, lines are not folded to a terminal that is not there."""
    console = Console(markup=False, highlight=False, emoji=False, stderr=stderr)
    if not console.is_terminal:
        console.width = PIPE_WIDTH
    return console


class _Expendable:
    """Standard output, for work that must outlast its reader: a closed terminal, or `head`."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stdout, name)

    def write(self, text: str) -> None:
        self._try(lambda: sys.stdout.write(text))

    def flush(self) -> None:
        self._try(sys.stdout.flush)

    def _try(self, work: Callable[[], object]) -> None:
        try:
            work()
        except OSError:
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                for stream in (sys.stderr, sys.stdout):
                    if os.path.sameopenfile(stream.fileno(), sys.stdout.fileno()):
                        os.dup2(nowhere.fileno(), stream.fileno())


def sweep_console() -> Console:
    console = make_console()
    console.file = cast(IO[str], _Expendable())
    return console


class _Unpadded(Table):
    """No line ends in the blanks that would make it as long as the longest."""

    @override
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for line in Segment.split_lines(cast(Iterable[Segment], super().__rich_console__(console, options))):
            yield Segments(
                [*Segment.adjust_line_length(line, cell_len("".join(p.text for p in line).rstrip())), Segment.line()]
            )


def plain_table(*headers: str) -> Table:
    """A header that starts with > is aligned right. Only the last column wraps."""
    table = _Unpadded(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        table.add_column(
            header.lstrip(">"), justify="right" if header[:1] == ">" else "left", no_wrap=header != headers[-1]
        )
    return table


def print_pairs(console: Console, pairs: dict[str, str]) -> None:
    for name, text in pairs.items():
        console.print(printable(f"{name:<11}{text}"), soft_wrap=True)
