"""A task's winner gives its score in a new process, and only a trial that can win prunes others."""

import pytest

from tests.scripts.kit import written
from tests.sweeping import launch
from tests.tasks.written import launched, trials_of, write_task

pytestmark = pytest.mark.slow
# With `flag` above 0, its score rests on how often it has been trained, which only a global variable records.
COUNTING = """
STEPS = {}

class Task(Base):
    def after_step(self, step):
        STEPS[self.flag] = step.number

    def evaluate(self, batches):
        return {"loss": 1 + self.flag / 100 - (LOOKUP if self.flag > 0 else 0)}
"""


@pytest.mark.parametrize(
    ("lookup", "reason"),
    [("STEPS.get(self.flag, 0)", "scores 1.01 where it scored -0.99"), ("STEPS[self.flag]", "raises KeyError")],
)
def test_a_score_that_rests_on_a_global_variable_does_not_win(tmp_path, lookup, reason):
    spec = write_task(tmp_path, COUNTING.replace("LOOKUP", lookup), {"flag": {"values": [1, 0]}}, search={"keep": 1})
    sweep = trials_of(spec)
    status = sweep.status()
    assert (status["best"]["trial"], sweep.module().flag) == ("0002", 0)
    (warning,) = status["trials"][0]["warnings"]
    assert (warning["kind"], reason in warning["message"]) == ("score_mismatch", True)


def test_a_block_whose_scores_all_rest_on_one_has_no_winner_and_is_not_all_trained_again(tmp_path):
    settings = {"flag": {"values": list(range(1, 9))}}
    completed = launched(write_task(tmp_path, COUNTING.replace("LOOKUP", "STEPS.get(self.flag, 0)"), settings))
    assert (completed.returncode, "Best:" in completed.stdout) == (1, False)
    assert "in a new process" in completed.stdout
    assert (tmp_path / "sweep/journal.jsonl").read_text().count('"reopened"') == 2


def test_a_score_with_noise_from_its_own_generator_still_wins(tmp_path):
    code = "class Task(Base):\n    def evaluate(self, batches): return {'loss': 1 + random.SystemRandom().random()}"
    status = trials_of(write_task(tmp_path, code, train={"epochs": 1})).status()
    assert status["best"]["trial"] == "0001"


@pytest.mark.parametrize("max_paused", [0, 16])
def test_a_trial_that_crashes_after_leading_prunes_no_other(tmp_path, max_paused):
    code = """
    class Task(Base):
        def after_step(self, step):
            self.weight.fill_(float(self.flag[step.number - 1]))

        def evaluate(self, batches):
            return {"loss": self.weight.item()}
    """
    curves = [[5, 5, 5], [1, "crash", 1], [3, 2, 0.5], [9, 9, 9]]
    search = {"scheduler": "asha", "max_paused": max_paused}
    status = trials_of(
        write_task(tmp_path, code, {"flag": {"values": curves}}, train={"epochs": 3}, search=search)
    ).status()
    assert (status["best"]["trial"], status["best"]["val"], status["trials"][2]["epochs"]) == ("0003", {"loss": 0.5}, 3)


def test_a_forecaster_whose_score_rests_on_a_global_variable_does_not_win(tmp_path):
    code = """
        import torch
        OFFSETS = {}

        class Net(torch.nn.Linear):
            def __init__(self, shape, is_global):
                super().__init__(1, 1)
                self.horizon, self.is_global = shape.horizon, is_global

            def forward(self, past):
                if self.training:
                    OFFSETS["offset"] = 0.0
                offset = OFFSETS.get("offset", 9.0) if self.is_global else 3.0
                return offset + 0.01 * super().forward(past[:, -self.horizon :, :1])
    """
    block = {"class": f"{written(tmp_path, code, 'net.py')}:Net", "is_global": {"values": [True, False]}}
    status = launch(tmp_path / "sweep", {"net": block}).status()
    assert status["trials"][0]["val"]["mse"] < status["trials"][1]["val"]["mse"]
    assert status["best"]["trial"] == "0002"
