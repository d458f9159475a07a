"""The package that a script gets for `import wandb`, whether or not it is installed. It sends nothing."""

import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from sweeps.trainers.scripts.inside.link import Link

VERSION = "0.33.0"  # of the client that the stub is tested against, for libraries that check it


class _StubFinder:
    """Finds and loads `wandb` and any module under it."""

    def __init__(self, link: Link) -> None:
        self.link = link

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if name.partition(".")[0] == "wandb" else None

    def create_module(self, spec: ModuleSpec) -> None:
        pass

    def exec_module(self, module: ModuleType) -> None:
        # Imported here, so that a script without wandb does not pay for these at startup.
        from sweeps.trainers.scripts.inside.wandb_no_ops import get_no_op_attribute
        from sweeps.trainers.scripts.inside.wandb_run import Client, Run

        vars(module).update(Run=Run, __getattr__=get_no_op_attribute)
        if module.__name__ == "wandb":
            self.link.report_dependency()
            vars(module)["__version__"] = VERSION
            Client(self.link, vars(module)).install()

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        """Report wandb as installed, which Lightning checks."""
        from importlib import metadata

        class StubDistribution(metadata.Distribution):
            def read_text(self, filename: str) -> str | None:
                return f"Name: wandb\nVersion: {VERSION}\n" if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                return Path(path)

        if getattr(context, "name", None) == "wandb":
            yield StubDistribution()


def install(link: Link) -> None:
    sys.meta_path.insert(0, _StubFinder(link))
