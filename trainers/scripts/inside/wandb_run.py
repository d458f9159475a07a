"""The parts of the wandb stub that have an effect: a run gives the script its settings, and takes its scores."""

import copy
import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

from sweeps.trainers.scripts.channel import SummaryDeclared
from sweeps.trainers.scripts.inside.link import Link
from sweeps.trainers.scripts.inside.wandb_no_ops import NoOp, generate_id

_DEFAULTS_FILE = "config-defaults.yaml"


def _parse_config(source: Any) -> dict[str, Any]:
    """Return the values of a mapping, of a namespace, or of the YAML file that a string names."""
    if isinstance(source, str):
        import yaml

        entries = yaml.safe_load(Path(source).read_bytes()) or {}
        return {
            name: entry["value"] if isinstance(entry, dict) and "value" in entry else entry
            for name, entry in entries.items()
        }
    return dict(source if isinstance(source, Mapping) else getattr(source, "__dict__", {}))


def _merge_recursively(default: Any, setting: Any) -> Any:
    """Return a copy of `setting`. If both arguments are mappings, it also has the keys that only `default` has."""
    if isinstance(default, Mapping) and isinstance(setting, Mapping):
        return {**default, **{name: _merge_recursively(default.get(name), value) for name, value in setting.items()}}
    return copy.deepcopy(setting)


class Config(Mapping[str, Any]):
    """`wandb.config`. As in W&B, an assignment to a key that the sweep sets is ignored."""

    def __init__(self, link: Link, values: dict[str, Any]) -> None:
        vars(self).update(_link=link, _values=values)

    def __getitem__(self, name: str) -> Any:
        self._link.took([name])
        return self._values[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name not in vars(self).get("_values", ()):
            raise AttributeError(f"wandb.config has no {name!r}")
        return self[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name not in self._link.settings:
            self._values[name] = value

    __setattr__ = __setitem__

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a dict, so that a checkpoint that holds the config loads outside a sweep."""
        return dict, (self.as_dict(),)

    def as_dict(self) -> dict[str, Any]:
        return dict(self)

    _as_dict, _items = as_dict, property(as_dict)

    def update(self, values: Any = None, allow_val_change: bool = False, **keywords: Any) -> None:
        for name, value in (_parse_config(values) | keywords).items():
            self[name] = value

    def setdefaults(self, values: Any) -> None:
        self.update({name: value for name, value in _parse_config(values).items() if name not in self._values})


class Summary(dict[str, Any]):
    """`wandb.summary`. A value of the metric that is assigned here is the trial's score."""

    def __init__(self, link: Link) -> None:
        vars(self).update(_link=link)

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"wandb.summary has no {name!r}")
        return self[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    __setattr__ = __setitem__

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def update(self, *args: Any, **kwargs: Any) -> None:
        values = dict(*args, **kwargs)
        self._link.score("wandb.summary", values)
        super().update(values)


class UsedArtifact(NoOp):
    """What `use_artifact` returns. Its files must be on disk already."""

    def __init__(self, artifact_or_name: object = "", *_: Any, **__: Any) -> None:
        self.name = artifact_or_name.rpartition("/")[2] if isinstance(artifact_or_name, str) else "artifact"

    def download(self, root: object = None, *_: Any, **__: Any) -> str:
        directory = str(root or Path("artifacts", self.name))
        if not Path(directory).exists():
            print(f"sweeps: W&B artifacts are not downloaded. Put {self.name} in {directory}.", file=sys.stderr)
        return directory


class Run(NoOp):
    entity = project = sweep_id = "sweeps"
    url = group = job_type = ""
    notes, tags = None, ()
    resumed, disabled, offline = False, False, True
    use_artifact = UsedArtifact

    def __init__(self, client: "Client") -> None:
        self._client = client
        self.id = self.name = self._attach_id = generate_id()
        self.config = Config(client.link, copy.deepcopy(client.link.settings))
        self.summary = Summary(client.link)
        self.step = 0  # of the next call of `log`

    @property
    def dir(self) -> str:
        directory = Path("wandb").absolute()
        directory.mkdir(exist_ok=True)
        return str(directory)

    def log(self, data: Mapping[str, Any], step: int | None = None, commit: bool | None = None, **_: Any) -> None:
        self._client.link.score("wandb", data, step)
        dict.update(self.summary, data)
        if step is not None:
            if step < self.step:
                return
            self.step = step
        if commit or (commit is None and step is None):
            self.step += 1

    def define_metric(self, name: str, *args: Any, summary: str | None = None, **_: Any) -> NoOp:
        link, summary = self._client.link, summary or next(iter(args[3:]), None)
        metric = link.attempt.metric.name
        if summary and (metric.startswith(name[:-1]) if name.endswith("*") else metric == name):
            link.send(SummaryDeclared(summary))
        return NoOp()

    def finish(self, *_: Any, **__: Any) -> None:
        self._client.finish()

    def __exit__(self, *_: object) -> None:
        self.finish()

    def __reduce__(self) -> tuple[Any, ...]:
        return _attach_run, (self.id, self.config._values)


class Client:
    """The functions of the `wandb` module, whose globals are `namespace`. `config` and `log` work before `init`."""

    def __init__(self, link: Link, namespace: dict[str, Any]) -> None:
        self.link, self.namespace = link, namespace
        self.run, self.is_finished = Run(self), False

    def install(self) -> None:
        self.namespace.update(
            run=None,
            config=self.run.config,
            summary=self.run.summary,
            init=self.init,
            finish=self.finish,
            _attach=self.attach,
            agent=self.run_agent,
            use_artifact=UsedArtifact,
            log=lambda *args, **kwargs: self.run.log(*args, **kwargs),
            define_metric=lambda *args, **kwargs: self.run.define_metric(*args, **kwargs),
            login=lambda *_, **__: True,
            sweep=lambda *_, **__: Run.sweep_id,
        )

    def init(self, *_: Any, config: Any = None, **options: Any) -> Run:
        """Start a run. As in a W&B sweep, the options `id`, `project` and `entity` are ignored."""
        if self.is_finished or (self.namespace["run"] and options.get("reinit")):
            self.run, self.is_finished = Run(self), False
        run = self.run
        defaults = _parse_config(_DEFAULTS_FILE) if Path(_DEFAULTS_FILE).exists() else {}
        run.config._values.update(_merge_recursively(defaults | _parse_config(config), self.link.settings))
        vars(run).update({name: options[name] for name in ("name", "group", "job_type", "notes") if options.get(name)})
        vars(run)["tags"] = tuple(options.get("tags") or run.tags)
        self.namespace.update(run=run, config=run.config, summary=run.summary)
        return run

    def finish(self, *_: Any, **__: Any) -> None:
        self.is_finished = self.is_finished or self.namespace["run"] is not None
        self.namespace["run"] = None

    def attach(self, attach_id: str) -> Run:
        """Return this process's handle to a run that another process started."""
        run = Run(self)
        run.id = run.name = run._attach_id = attach_id
        return run

    def run_agent(
        self, sweep_id: object = None, function: Callable[[], object] | None = None, *_: Any, **__: Any
    ) -> None:
        """Call `function` once: this process is one trial."""
        if function:
            function()


def _attach_run(run_id: str, config_values: dict[str, Any]) -> Run:
    run = importlib.import_module("wandb")._attach(run_id)
    run.config = _restore_config(config_values)
    return run


def _restore_config(values: dict[str, Any]) -> Config:
    return Config(importlib.import_module("wandb").config._link, values)


# A config that multiprocessing sends to a worker keeps its attributes.
ForkingPickler.register(Config, lambda config: (_restore_config, (config._values,)))
