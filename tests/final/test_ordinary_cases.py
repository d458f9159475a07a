"""Ordinary tables that invite a wrong forecast. Each is made up, so that the truth is known."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import sweeps
from benchmarks.retail import judged, promotions, sellers
from sweeps import kinds
from sweeps.forecasting.data.prepare import prepare
from sweeps.record.folder import Folder
from sweeps.run import director
from tests.final.test_final_forecast import LINEAR
from tests.serving.cases import Case, hourly, user_code
from tests.sweeping import SMALL_LSTM, command, launch, resume

pytestmark = pytest.mark.slow
PANEL = {"id": "id", "targets": "y", "horizon": 14, "lookback": 56, "split": {"horizons": 2}}
LSTM = {"layers": 1, "hidden": 16, "patch": 7, "linear_start": "zero", "subtract_last": False}
LSTM |= {"scale_windows": True, "mask": True}
TRAIN = {"epochs": 4, "batch_size": 128, "steps_per_epoch": 60, "lr": 0.01}


@pytest.mark.parametrize("absent", [None, "zero"])
def test_slow_sellers_are_forecast_without_bias_and_may_sell_nothing(tmp_path, absent):
    history, future = sellers(each=12)
    table, final = history[history["y"] > 0] if absent else history, {"ensemble": True, "refit": True}
    sweep = launch(tmp_path / "sweep", {"lstm": LSTM}, table, data=PANEL | {"absent": absent}, train=TRAIN, final=final)
    found = judged(sweep.predict(), future)
    assert found["total"].between(0.85, 1.15).all() and (found["coverage"] >= 0.87).all(), found
    assert found["q05 is 0"].to_dict() == {"fast": 0, "lumpy": 1, "slow": 1}
    backtest = sweep.backtest(stride=1)
    bias = (backtest["forecast"] - backtest["actual"]).mean()
    assert sweep.status()["final"]["own_units"]["y"]["bias"] == pytest.approx(bias, abs=1e-3)
    assert "(bias " in command("status", sweep.path).stdout


@pytest.fixture(scope="module")
def promoted(tmp_path_factory):
    table, future = promotions(count=12)
    table["price"] = np.random.default_rng(0).uniform(2.5, 3, len(table)).round(2)
    data, models = PANEL | {"known_ahead": ["offer", "price"]}, {"lstm": LSTM | {"multiplicative": True}}
    out = tmp_path_factory.mktemp("promoted") / "sweep"
    return launch(out, models, table, data=data, train=TRAIN, final={"refit": True}), table, future


def test_a_promotion_that_multiplies_sales_is_forecast_with_its_wider_interval(promoted):
    sweep, _, future = promoted
    found = judged(sweep.predict(), future)
    assert found["total"].between(0.95, 1.05).all() and found["coverage"].between(0.85, 0.97).all(), found


def test_the_default_search_tries_a_log_scale_for_positive_targets_alone():
    def tries(table):
        return ["multiplicative" in block for block in prepare(kinds.load_spec({}), table).spec.models.values()]

    assert (tries(hourly()[["time", "y"]]), tries(hourly()[["time", "y"]].assign(y=lambda t: t.y - t.y.mean()))) == (
        [True, True],
        [False, False],
    )


@pytest.mark.parametrize("factor", [100, 0.01])
@pytest.mark.parametrize("rows", ["the future's", "all"])
def test_prices_in_other_units_are_refused(promoted, factor, rows):
    sweep, table, _ = promoted
    changed = table["price"].mask(table["y"].isna() | (rows == "all"), table["price"] * factor)
    with pytest.raises(sweeps.InputError, match=r'"price" is .* far outside the 2\.\d+ to 3'):
        sweep.predict(table.assign(price=changed))


def test_a_price_that_has_risen_by_half_is_taken(promoted):
    sweep, table, _ = promoted
    assert len(sweep.predict(table.assign(price=1.5 * table["price"]))) == 12 * 14


def test_a_series_that_ended_long_ago_is_left_out_unless_the_panel_has_no_present(promoted):
    sweep, table, _ = promoted
    numbers, day = table["id"].str[5:].astype(int), table.groupby("id").cumcount()
    with pytest.warns(sweeps.ForecastWarning, match='Left out series "item 0", "item 1": the values end'):
        found = sweep.predict(table[(numbers > 1) | (day < 100 + 99 * numbers)])
    assert (found["id"].nunique(), found["time"].min()) == (10, pd.Timestamp("2024-01-02"))
    staggered = table.assign(time=table["time"] - pd.to_timedelta(28 * numbers, "D"))
    assert sweep.predict(staggered)["id"].nunique() == 12


def test_the_forecast_check_runs_with_a_holiday_column_that_is_mostly_blank(tmp_path):
    table = hourly().assign(holiday=lambda rows: np.where(rows.index % 20 == 3, "Easter", ""))
    sweep = Case(table, {"known_ahead": "holiday"}, {"lstm": SMALL_LSTM}).launch(tmp_path)
    assert sweep.status()["best"]["check"]["outcome"] == "same"


@settings(max_examples=25)
@given(st.integers(0, 999), st.sampled_from([1, 4]), st.sampled_from([-0.01, 0.0, 1e4, np.nan]), st.booleans())
def test_nothing_that_training_or_validation_sees_depends_on_a_later_row(seed, series, value, in_test):
    """Some series begin within validation, or after it."""
    random, cut = np.random.default_rng(seed), 100 if in_test else 80
    parts = [pd.DataFrame({"id": n, "t": np.arange([0, 60, 79, 90][n], 120)}) for n in range(series)]
    table = pd.concat(parts, ignore_index=True)
    table = table.assign(y=random.poisson(random.choice([0.5, 9]), len(table)) / 2, x=random.normal(size=len(table)))
    changed = table.copy()
    changed.loc[(table["t"] >= cut) & (random.random(len(table)) < 0.3), ["y", "x"]] = value
    data = {"id": "id", "targets": "y", "known_ahead": "x", "horizon": 3, "split": {"val_from": 80, "test_from": 100}}
    one, other = (prepare(kinds.load_spec({"data": data}), each) for each in (table, changed))
    assert one.spec == other.spec
    for split in ("train", "val") if in_test else ("train",):
        batches = [each.dataset.batch(split, np.arange(len(each.dataset.splits[split]))) for each in (one, other)]
        torch.testing.assert_close(*(vars(b) | {"inputs": b.inputs.past} for b in batches), rtol=0, atol=0)
    for name in one.baselines.names[:3] if in_test else ():
        assert one.baselines.scored(name, "val", one.spec.metric) == other.baselines.scored(
            name, "val", one.spec.metric
        )


def test_a_trial_that_is_not_served_as_it_was_scored_is_not_the_best(tmp_path):
    models = {"mixes": {"class": user_code("PeeksAtTheNextWindow")}, "lstm": SMALL_LSTM | {"linear": False}}
    models["lstm"]["train"] = {"lr": 1e-9}
    sweep = Case(hourly(), models=models).launch(tmp_path)
    mixes, lstm = (trial["val"]["mse"] for trial in sweep.status()["trials"])
    assert (mixes < lstm, sweep.status()["best"]["model"], sweep.predict().attrs["trial"]) == (True, "lstm", "0002")
    assert "runner-up" not in command("status", sweep.path).stdout


def test_resume_tries_again_for_a_final_forecast_that_could_not_be_made(tmp_path):
    (tmp_path / "net.py").write_text(FRAGILE.format(str(tmp_path / "mended")))
    sweep = launch(tmp_path / "sweep", {"net": {"class": f"{tmp_path}/net.py:Net"}}, final={"refit": True})
    assert sweep.status()["final"] is None and "no final forecast" in command("status", sweep.path).stdout
    (tmp_path / "mended").touch()
    assert resume(sweep).status()["final"]["refit"] and "no final" not in command("status", sweep.path).stdout


FRAGILE = """
import os, torch

class Net(torch.nn.Linear):
    def __init__(self, shape):
        super().__init__(shape.lookback, shape.horizon)

    def forward(self, past):
        assert len(past) <= 24 or os.path.exists({!r}), "too many at once"
        return super().forward(past[:, :, 0]).unsqueeze(-1)
"""


def test_an_extended_sweep_serves_its_final_forecast_until_there_is_a_new_one(tmp_path, monkeypatch):
    sections = {"train": {"lr": {"values": [1e-3, 0.02, 0.03]}}, "search": {"trials": 1, "keep": 1}}
    sweep = launch(tmp_path / "sweep", {"net": {"class": LINEAR}}, final={"refit": True}, **sections)
    before, job = sweep.predict(), director.Director._job

    def stop_at_the_third(self, trial, plan):
        if trial.id == "0003":
            raise KeyboardInterrupt
        return job(self, trial, plan)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(director.Director, "_job", stop_at_the_third)
        resume(sweep, 3)
    assert Folder(sweep.path).state().ranking()[0].id == "0002"
    pd.testing.assert_frame_equal(sweep.predict(), before)
    assert resume(sweep).status()["final"]["members"] != [{"weight": 1, "trial": "0001"}]
    assert not sweep.predict().equals(before)
