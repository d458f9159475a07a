"""What a script prints: shown within bounds, and searched for scores."""

import re
import sys
from collections import deque
from collections.abc import Iterator

from sweeps.trainers.reports import Alert

MAX_SHOWN = 10_000_000  # characters of an attempt, after which only its last lines are kept
MAX_LINE, LAST_LINES = 100_000, 40
_COLOURS = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
# What follows the score: a keyword of a tensor's repr, or the next labelled field of the line.
_NEXT_FIELD = re.compile(r"[,;|]\s*[A-Za-z_][\w/ .-]*[=:].*")
_NUMBER = re.compile(
    r"(?i)(?<![\w.])[-+]?(?:(?:(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|(?:nan|inf)\b)"
)


class AmbiguousScoreError(Exception):
    pass


def parse_score(name: str, captured: str) -> float | None:
    """Return the number in text such as `0.1,` or `np.float64(0.1)`, or None if it has none."""
    numbers = _NUMBER.findall(_NEXT_FIELD.sub("", captured))
    if len(numbers) > 1:
        raise AmbiguousScoreError(
            f"printed.{name} captured {captured[:200]!r}, which has {len(numbers)} numbers. "
            "Change its group so that it captures only the score."
        )
    return float(numbers[0].replace(",", "")) if numbers else None


class Console:
    def __init__(self, printed: dict[str, str]) -> None:
        self.patterns = {name: re.compile(pattern) for name, pattern in printed.items()}
        self.size, self.unfinished, self.last = 0, "", deque[str](maxlen=LAST_LINES)

    @property
    def flooded(self) -> bool:
        return self.size > MAX_SHOWN

    def take(self, text: str) -> Iterator[tuple[str, float]]:
        """The scores in the lines that it completes. A progress bar's carriage return ends one too."""
        sys.stdout.write(text[: max(0, MAX_SHOWN - self.size)])
        sys.stdout.flush()
        self.size += len(text)
        *lines, rest = re.split(r"[\r\n]", self.unfinished + text)
        self.unfinished = rest[-MAX_LINE:]
        self.last += filter(str.strip, lines)
        for line in (_COLOURS.sub("", line[-MAX_LINE:]) for line in lines if self.patterns):
            for name, pattern in self.patterns.items():
                if (found := pattern.search(line)) and (score := parse_score(name, found[1] or "")) is not None:
                    yield name, score

    def ending(self) -> str:
        return "\n".join(line[:1000] for line in [*self.last, self.unfinished]).rstrip()

    def flood_alert(self) -> Alert:
        message = (
            f"The script floods its output: its log has only the first {MAX_SHOWN:,} characters, and the last lines."
        )
        return Alert("output_flood", message)
