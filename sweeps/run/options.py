"""How a driver is to run."""

from dataclasses import dataclass, field

from sweeps.run.signals import Signals
from sweeps.views.progress import Progress

IN_PROCESS = "in-process"  # the address that stands for no Ray at all


@dataclass(frozen=True)
class Options:
    address: str | None = None
    dashboard: bool = True
    progress: Progress = field(default_factory=Progress)
    signals: Signals = field(default_factory=Signals)
