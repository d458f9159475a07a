"""Where an attempt has got to, kept in a buffer that can outlive the process."""

import struct
import time
from dataclasses import dataclass
from typing import Any, get_args

from sweeps.trainers.reports import Phase

PHASES: tuple[Phase, ...] = get_args(Phase)
_LAYOUT = struct.Struct("qqd")
_TIME = struct.Struct("d")
SIZE = _LAYOUT.size


@dataclass(frozen=True)
class Mark:
    step: int
    phase: Phase
    age: float  # seconds since the mark was made


class Position:
    def __init__(self, buffer: Any = None) -> None:
        self.buffer = bytearray(SIZE) if buffer is None else buffer

    def mark(self, phase: Phase, step: int) -> None:
        _LAYOUT.pack_into(self.buffer, 0, step, PHASES.index(phase), time.monotonic())

    def renew(self) -> None:
        """Show progress. Only the time is written, since another process may be setting the step and phase."""
        _TIME.pack_into(self.buffer, SIZE - _TIME.size, time.monotonic())

    def read(self) -> Mark:
        step, phase, made = _LAYOUT.unpack_from(self.buffer)
        return Mark(step, PHASES[phase], time.monotonic() - made)
