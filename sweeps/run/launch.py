"""Checks all that can be checked, and only then makes the sweep's folder."""

import contextlib
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from sweeps.errors import InputError
from sweeps.record import inputs, journal
from sweeps.record.events import Axis, Created, Entry
from sweeps.record.folder import Folder, write_whole
from sweeps.record.secrets import hidden
from sweeps.run.workload import Kind, Workload
from sweeps.spec.blocks import Block
from sweeps.spec.schema import DEFAULT_TRIALS, Spec
from sweeps.spec.space import Choice, Space
from sweeps.tracking import uris
from sweeps.trainers.devices import environment
from sweeps.views.wording import command


@dataclass(frozen=True)
class Launch:
    """A sweep that is ready to start. Nothing has been written yet."""

    folder: Folder
    kind: Kind
    workload: Workload
    blocks: dict[str, Block]
    code: dict[str, Path]
    tracking_uri: str | None = field(default=None, repr=False)  # with its secrets
    existed: bool = False  # the folder, empty

    def create(self, say: Callable[[str], None] = lambda _: None) -> None:
        workload, spec = self.workload, self.workload.spec
        assert spec.name and spec.search.trials
        created = Created(
            uuid.uuid4().hex,
            spec.name,
            self.kind.name,
            spec.ranking.name,
            axes_of(self.blocks),
            spec.search.trials,
            workload.facts(),
            workload.baselines(say),
            self.tracking_uri and hidden(self.tracking_uri),
            spec.tracking.experiment or spec.name,
            spec.ranking.goal,
            spec.search.seed,
            spec.setup,
            workload.workdir,
            [objective.metric for objective in spec.other_metrics],
        )
        try:
            (self.folder.path / "trials").mkdir(parents=True)  # of two launches at once, only one can
            with contextlib.ExitStack() as unless_whole:
                unless_whole.callback(self.undo)
                inputs.store(self.folder, workload.store_data(self.folder), self.code)
                inputs.store_environment(self.folder, environment("cpu"))
                write_whole(self.folder.journal, journal.encode(Entry(round(time.time(), 3), created)))
                unless_whole.pop_all()
        except OSError as error:
            raise InputError(f"--out: cannot make {self.folder.path}: {error.strerror}.") from None

    def undo(self) -> None:
        """Leave the name free for another try."""
        shutil.rmtree(self.folder.root, ignore_errors=True)
        if self.existed:
            self.folder.root.mkdir(exist_ok=True)


def axes_of(blocks: dict[str, Block]) -> dict[str, dict[str, Axis]]:
    def axis(space: Space) -> Axis:
        return (
            Axis(list(space.values)) if isinstance(space, Choice) else Axis([space.at(n / 10) for n in range(11)], True)
        )

    return {name: {key: axis(space) for key, space in block.axes.items()} for name, block in blocks.items()}


def plan_launch(kind: Kind, spec: Spec, out: str | Path | None, table: object = None) -> Launch:
    """The workload may read a large table, so the quick checks come first."""
    if out:
        _check_unused(Path(out))
    written, experiment = spec.tracking.uri, spec.tracking.experiment or spec.name or "sweeps"
    uri = uris.checked(written or os.environ.get(uris.VARIABLE), experiment, f"tracking.uri (or {uris.VARIABLE})")
    spec = spec.model_copy(update={"tracking": spec.tracking.model_copy(update={"uri": written and hidden(written)})})
    workload = kind.workload().new(spec, table)
    blocks = workload.spec.checked_blocks()
    spec, code = inputs.gather_code(workload.spec)
    if spec.search.trials is None:
        spec.search = spec.search.model_copy(update={"trials": default_trials(spec, blocks)})
    stem = re.sub(r"[^\w.-]+", "-", spec.name or "")[:60]
    folder = Folder(Path(out or f"runs/{stem}-{datetime.now():%Y%m%d-%H%M%S}"))
    return Launch(folder, kind, replace(workload, spec=spec), blocks, code, uri, folder.path.exists())


def default_trials(spec: Spec, blocks: dict[str, Block]) -> int:
    size = sum(block.size for block in blocks.values()) + len(spec.search.start_with)
    return int(size if spec.search.method == "grid" else min(size, DEFAULT_TRIALS))


def _check_unused(path: Path) -> None:
    if Folder(path).journal.exists():
        raise InputError(
            f"{path} already holds a sweep. Go on with `{command('resume', Folder(path))}`, or choose another --out."
        )
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} is in use. Choose a new or empty folder for --out.")
