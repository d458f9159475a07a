"""What parts the fields of a text file."""

import csv
import itertools
import re
from collections.abc import Iterable

_FIELD = re.compile(r'"[^"]*"|\S+')
_NUMBER = re.compile(r'(^|\s)"?[-+.]?\d')
_TWO_NUMBERS = re.compile(r"[-+.,\d]+\s+[-+.,\d]+(\s|$)")


def find_delimiter(lines: list[str]) -> str:
    """The mark that splits the longest run of lines. The header tells it from a mark within the values."""
    body = [line for line in lines if line.strip() and not line.startswith("#")]
    runs = {mark: _longest_run(len(row) > 1 for row in csv.reader(body, delimiter=mark)) for mark in "\t;|,"}
    mark = max(runs, key=lambda mark: len(runs[mark]))
    by_blanks = _longest_run(len(_FIELD.findall(line)) > 1 for line in body)
    only_in_numbers = not any(re.search(r"(?<!\d),|,(?!\d)", body[place]) for place in runs[","])
    header_has_none = mark == "," and only_in_numbers and by_blanks.start < runs[","].start
    if len(by_blanks) > len(body) / 2 and (len(runs[mark]) < len(by_blanks) / 2 or header_has_none):
        return " "
    return mark if runs[mark] else ","


def blanks_to_tabs(text: str) -> str:
    """Where columns are lined up, a cell may be empty or hold a blank. A title stays in one piece."""
    lines = text.expandtabs().splitlines()
    fields = [_FIELD.findall(re.sub(r"^#\s+", "#", line)) for line in lines]
    filled = [place for place, line in enumerate(lines) if line.strip()]
    data = _longest_run(bool(_NUMBER.search(lines[place])) and lines[place][0] != "#" for place in filled)
    table = filled[max(0, data.start - 1) : data.stop]
    if len({len(fields[place]) for place in table}) > 1:
        spans = _columns([lines[place] for place in table])
        rows = {place: [lines[place][start:stop].strip() for start, stop in spans] for place in table}
        if len(spans) > 1 and not any(_TWO_NUMBERS.match(cell) for place in table[1:] for cell in rows[place]):
            fields = [rows.get(place, row) for place, row in enumerate(fields)]
    width, inside = max((len(fields[place]) for place in table), default=0), set(table)
    return "\n".join(
        "\t".join(row) if place in inside or len(row) == width else " ".join(row).replace('"', "")
        for place, row in enumerate(fields)
    )


def _columns(lines: list[str]) -> list[tuple[int, int]]:
    """The stretches between blanks that all lines share. One with no name joins a like one that is a blank away."""

    def named(span: tuple[int, int]) -> bool:
        return bool(lines[0][slice(*span)].strip())

    def wordy(span: tuple[int, int]) -> bool:
        return any(line[slice(*span)].strip().isalpha() for line in lines[1:])

    used = "".join(" " if set(marks) == {" "} else "x" for marks in itertools.zip_longest(*lines, fillvalue=" "))
    spans: list[tuple[int, int]] = []
    for span in (found.span() for found in re.finditer("x+", used)):
        last = spans[-1] if spans and span[0] - spans[-1][1] == 1 else None
        joins = last and not (named(span) and named(last)) and wordy(span) == wordy(last)
        spans.append((spans.pop()[0], span[1]) if joins else span)
    return spans


def _longest_run(flags: Iterable[bool]) -> range:
    best, start = range(0), 0
    for flag, run in itertools.groupby(flags):
        stop = start + sum(1 for _ in run)
        best, start = max(best, range(start, stop) if flag else best, key=len), stop
    return best
