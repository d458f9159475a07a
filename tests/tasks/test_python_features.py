"""Tasks that rely on Python 3.14's defaults: the forkserver start method and deferred annotations."""

import sys

import pytest

from tests.tasks.written import trials_of, write_task

pytestmark = pytest.mark.slow

USES_A_POOL = """
import multiprocessing
import simulation

def double(value):
    return 2 * value

class Task(Base):
    def data(self):
        if list(Path(__file__).parents[1].rglob("simulation.py")):  # the sweep has its copy
            Path(simulation.__file__).write_text("raise SystemExit('edited')")
        with multiprocessing.Pool(1) as pool:
            inputs = pool.map_async(simulation.get_sign, range(8)).get(timeout=40)
            targets = pool.map_async(double, inputs).get(timeout=40)
        items = TensorDataset(torch.tensor(inputs)[:, None], torch.tensor(targets)[:, None])
        return {"train": items, "val": items}
"""


def test_pool_workers_import_the_task_and_the_sweeps_copies_of_its_modules(tmp_path):
    library = tmp_path / "library"
    library.mkdir()
    (library / "simulation.py").write_text("def get_sign(index): return (-1.0) ** index")
    source = f"sys.path.append({str(library)!r})\n{USES_A_POOL}"
    spec = write_task(tmp_path, source, train={"epochs": 1, "optimizer": "sgd", "momentum": 0.0, "lr": 0.25})
    (trial,) = trials_of(spec).status()["trials"]
    assert (trial["error"], trial["val"]) == (None, {"loss": 1.0})
    assert "edited" in (library / "simulation.py").read_text()


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at definition")
def test_an_annotation_that_is_imported_only_for_type_checkers_is_not_evaluated(tmp_path):
    source = """
        from typing import TYPE_CHECKING
        if TYPE_CHECKING:
            from collections.abc import Callable, Sequence

        class Optimizer(torch.optim.SGD):
            def step(self, closure: Callable | None = None):
                return super().step(closure)

        class Task(Base):
            def data(self, split: Sequence) -> Sequence:
                return super().data(split)

            def optimizers(self) -> Sequence:
                return Optimizer(self.parameters(), 0.25)
    """
    (trial,) = trials_of(write_task(tmp_path, source, train={"epochs": 1})).status()["trials"]
    assert (trial["error"], trial["val"]) == (None, {"loss": 1.0})
