"""A sweep's result as an MLflow model. It carries the source that serves it, so it needs only public requirements."""

import ast
import contextlib
import itertools
import os
import re
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

from sweeps.record.folder import Folder
from sweeps.record.state import State
from sweeps.tracking import descriptions, runs
from sweeps.tracking.store import import_mlflow, patiently, rename_model
from sweeps.trainers.devices import installed
from sweeps.trainers.state.portable import dumped
from sweeps.trainers.user_code.local_imports import imported_by
from sweeps.views.leaderboard import searched
from sweeps.views.subject import Served, Subject

_SERVING = Path(__file__).parent.with_name("serving")
_REQUIRED = ("mlflow", "numpy", "pydantic", "torch", "torchsde")
_RESULT = "sweeps.result"  # a tag that tells one result of a sweep from the next
_REPLACED = "replaced_by"


def save_model(
    folder: Folder, script: str, model: tuple[bytes, Any], with_code: bool, requires: Iterable[str], **options: Any
) -> None:
    """Write it into the folder, in place of any earlier one. `script`, in `serving`, loads its JSON and tensors."""
    mlflow = import_mlflow()
    draft = folder.root / "model.part"
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(), contextlib.ExitStack() as stack:
        warnings.simplefilter("ignore")
        shutil.rmtree(draft, ignore_errors=True)  # that of a driver which was killed
        stack.callback(shutil.rmtree, draft, ignore_errors=True)
        stack.enter_context(_naming_a_full_disk(Path(scratch), folder.root))
        (trained := Path(scratch, "trained")).mkdir()
        (trained / "model.json").write_bytes(model[0])
        (trained / "weights.pt").write_bytes(dumped(model[1]))
        if with_code:
            shutil.copytree(folder.code, trained / "code", ignore=shutil.ignore_patterns("__pycache__"))
        mlflow.pyfunc.save_model(
            str(Path(scratch, "model")),
            python_model=str(_SERVING / script),
            artifacts={"trained": str(trained)},
            code_paths=[str(_copy_package(Path(scratch, "sweeps")))],
            pip_requirements=_requirements(trained, requires),
            **options,
        )
        shutil.move(Path(scratch, "model"), draft)
        shutil.rmtree(folder.model, ignore_errors=True)
        draft.rename(folder.model)


@contextlib.contextmanager
def _naming_a_full_disk(*folders: Path) -> Iterator[None]:
    """shutil, torch and MLflow each raise something of their own there. One more write gives the real error."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise
        if quoted := re.search(r"\[Errno (\d+)\]", str(error)):
            raise OSError(int(quoted[1]), os.strerror(int(quoted[1]))) from error
        for folder in folders:
            with tempfile.TemporaryFile(dir=folder) as file:
                file.write(bytes(1 << 20))
        raise


def log_model(client: Any, folder: Folder, state: State, subject: Subject, again: bool = False) -> None:
    """Log the export as `runs:/<the sweep's run>/model`. `again` is for an export that has been rewritten.

    A later result is a new model, since the earlier one may have been registered.
    """
    from mlflow.entities import LoggedModelOutput, Metric

    best, served = state.ranking()[0], subject.served
    result, experiment = f"{state.sweep.id}-{state.revision}", client.get_run(state.run_id).info.experiment_id
    known = client.search_logged_models([experiment], f"tags.`{_RESULT}` = '{result}'")
    known = [model for model in known if model.source_run_id == state.run_id]  # not a deleted run's
    if not again and any(model.status == "READY" for model in known):
        return
    description = descriptions.of_model(state, subject)
    model = next((model for model in known if model.status == "PENDING"), None) or client.create_logged_model(
        experiment,
        folder.model.name,  # by which MLflow finds the latest at that address
        state.run_id,
        {_RESULT: result, "sweep": state.sweep.name, "best_trial": best.id, descriptions.TAG: description}
        | (served.tags if served else {}),
        _parameters(state, served),
    )
    patiently(partial(client.log_model_artifacts, model.model_id, str(folder.model)))
    own = {"val": best.best.val.scores if best.best else {}, "test": best.test.scores if best.test else {}}
    scores = {f"model/{split}": (served.scores if served else own)[split] for split in own}
    points = (point for name, some in scores.items() for point in runs.score_points(name, some, state.revision))
    at = int(state.now * 1000)
    client.log_batch(
        state.run_id, [Metric(key, value, at, step, model.model_id) for key, value, step in runs.finite(points)]
    )
    client.log_outputs(state.run_id, [LoggedModelOutput(model.model_id, state.revision)])
    client.finalize_logged_model(model.model_id, "READY")
    for earlier in client.search_logged_models([experiment], f"tags.`{_RESULT}` LIKE '{state.sweep.id}-%'"):
        if earlier.model_id != model.model_id and _REPLACED not in earlier.tags:
            text = f"Replaced by {model.model_id}.\n\n{earlier.tags.get(descriptions.TAG, '')}"
            tags = {_REPLACED: model.model_id, descriptions.TAG: text[: descriptions.MAX_LETTERS]}
            client.set_logged_model_tags(earlier.model_id, tags)
            if state.sweep.tracking_uri is None:
                rename_model(folder, earlier.model_id, f"replaced-{earlier.model_id[2:10]}")


def _parameters(state: State, served: Served | None) -> dict[str, str]:
    """The winner's, or each member's weight and the settings that were searched for it."""
    if not served or not served.members:
        return runs.parameters(state.ranking()[0])
    found: dict[str, object] = {f"{name}.weight": f"{weight:.3f}" for name, weight in served.members.items()}
    for trial in (state.trials[name] for name in served.members if name in state.trials):
        found |= {f"{trial.id}.{axis}": value for axis, value in ({"block": trial.block} | searched(trial)).items()}
    return {runs.safe_key(key): str(value)[:6000] for key, value in found.items()}


def _copy_package(target: Path) -> Path:
    for place, file in _served_files().items():
        (target / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target / place)
    return target


@cache
def _served_files() -> dict[Path, Path]:
    """What `serving` imports, directly or not. It is the same for every kind, since one process may load several.

    An export runs on the CPU, so the GPU's kernels are left out.
    """
    scripts, found = (file.read_bytes() for file in _SERVING.glob("*pyfunc.py")), dict[Path, Path]()
    waiting = [name for script in scripts for name in imported_by(script)]
    waiting += ["sweeps.serving.trained", "sweeps.models.sde.solve.sdeint"]  # for an older export, and for a task
    while waiting:
        top, *parts = (name := waiting.pop()).split(".")
        places = (
            (Path(f"{Path(*parts)}.py"), Path(*parts, "__init__.py")) if top == "sweeps" and "gpu" not in parts else ()
        )
        for place, root in itertools.product(places, _SERVING.parents[:2]):  # a checkout's parts lie side by side
            if place not in found and (root / place).is_file():
                is_package = place.stem == "__init__"  # whose own imports are for type checkers, or of other libraries
                if not (is_package and parts) or len(ast.parse((root / place).read_bytes()).body) > 1:
                    found[place] = root / place  # a folder is a package without a file that has only a docstring
                waiting += [name.rpartition(".")[0], *(() if is_package else imported_by((root / place).read_bytes()))]
    return found


def _requirements(trained: Path, ours: Iterable[str]) -> list[str]:
    """Ours, and whatever installed packages the user's files import."""
    imported = {name for file in trained.rglob("*.py") for name in imported_by(file.read_bytes())}
    tops = {name.partition(".")[0] for name in imported} - {"sweeps", "torch", *sys.stdlib_module_names}
    providers = metadata.packages_distributions() if tops else {}
    names = {*_REQUIRED, *ours, *(name for top in tops for name in providers.get(top, ()))}
    versions = {name: installed(name) for name in sorted(names)} | {"mlflow": import_mlflow().__version__}  # or skinny
    return [f"{name}=={version.partition('+')[0]}" for name, version in versions.items() if version]
