import numpy as np
import pandas as pd
import pytest
import torch

from sweeps.errors import InputError
from sweeps.forecasting.data.prepare import prepare
from sweeps.forecasting.data.synthetic import example_table
from sweeps.kinds import load_spec
from sweeps.trainers.reports import Epoch
from tests.kit import BUILT_IN, attempt, final_weights, only, reports_of


def prepared(frame, **data):
    return prepare(load_spec({"data": {"targets": "y", "calendar": False, **data}}), frame)


def counting(rows=100, **columns):
    return pd.DataFrame({"t": np.arange(rows), "y": np.arange(rows) * 1.0, **columns})


def whole(ready, split):
    return ready.dataset.batch(split, np.arange(len(ready.dataset.splits[split])))


def own_units(ready, values):
    mean, deviation = ready.encoding.targets[0].pooled
    return (values.double() * deviation + mean).round(decimals=3).squeeze(-1).tolist()


def panel(lengths, seed=0):
    random = np.random.default_rng(seed)
    parts = [
        pd.DataFrame(
            {
                "who": f"s{index}",
                "t": random.uniform(0.3, 2, length).cumsum(),
                "y": 10.0**index * (5 + random.normal(size=length)),
                "weight": 60.0 + index,
                "x": np.where(random.random(length) < 0.2, np.nan, random.normal(size=length)),
                "wind": random.choice(["N", "S"], length),
            }
        )
        for index, length in enumerate(lengths)
    ]
    return pd.concat(parts, ignore_index=True)


@pytest.mark.parametrize(
    "split",
    [{"train": 60, "val": 20, "test": 20}, {"train": 0.6}, {"val": 20, "test": 20}, {"val_from": 60, "test_from": 80}],
)
def test_targets_stay_in_their_own_part_while_look_backs_reach_into_the_one_before(split):
    ready = prepared(counting(), lookback=5, horizon=3, split=split)
    for part, (first, last) in {"train": (5, 59), "val": (60, 79), "test": (80, 99)}.items():
        batch = whole(ready, part)
        assert own_units(ready, batch.truth) == [[row, row + 1, row + 2] for row in range(first, last - 1)]
        assert own_units(ready, batch.inputs.past)[0] == list(range(first - 5, first))
    assert ready.encoding.targets[0].pooled == pytest.approx((29.5, np.arange(60).std()))


def test_holes_and_absent_rows_are_masked_and_filled_only_from_the_past_with_a_flag():
    frame = counting().drop(index=7)
    frame.loc[[0, 6], "y"] = np.nan
    ready = prepared(frame, lookback=9, horizon=1)
    past = whole(ready, "train").inputs.past[0]
    assert own_units(ready, past[:, :1]) == [round(ready.encoding.targets[0].pooled[0], 3), 1, 2, 3, 4, 5, 5, 5, 8]
    assert past[:, 1].tolist() == [1, 0, 0, 0, 0, 0, 1, 1, 0]
    assert whole(prepared(frame, lookback=5, horizon=3), "train").observed[0].flatten().tolist() == [1, 0, 0]


def test_a_panel_scales_long_series_by_themselves_and_keeps_short_ones_and_static_inputs():
    ready = prepared(panel([200, 300, 6, 1]), id="who", inputs=["y", "weight", "wind"], lookback=8, horizon=1)
    dataset = ready.dataset
    assert dataset.splits["train"].count.tolist() == [139, 209, 3, 0]
    for start, rows in ((0, 140), (200, 210)):
        assert (
            dataset.inputs[start : start + rows, 0].mean(),
            dataset.inputs[start : start + rows, 0].std(),
        ) == pytest.approx((0, 1), abs=1e-4)
    assert len(np.unique(dataset.inputs[:, 1])) == 4
    assert (dataset.inputs[:, 2:4].sum(1) == 1).all()
    padded = dataset.batch("train", np.array([348])).inputs.past[0, :, 0]
    assert (padded == dataset.inputs[500, 0]).all()


def test_whole_series_can_be_held_out():
    ready = prepared(panel([20] * 10), id="who", lookback=3, horizon=1, split={"by": "series", "train": 0.6})
    counts = np.stack([windows.count > 0 for windows in ready.dataset.splits.values()])
    assert (counts.sum(1).tolist(), counts.sum(0).tolist()) == ([6, 2, 2], [1] * 10)


def test_irregular_gaps_reach_the_solver_and_the_inputs():
    frame = panel([100])
    ready = prepared(frame, lookback=4, horizon=2)
    inputs, gaps = whole(ready, "train").inputs, np.diff(frame["t"]) / ready.encoding.frequency.step
    np.testing.assert_allclose(inputs.gaps[0], gaps[3:5], rtol=1e-5)
    np.testing.assert_allclose(2 ** (inputs.past[0, 1:, -1] + 1) - 1, gaps[:3], rtol=1e-4)


def test_inputs_known_ahead_and_the_calendar_reach_over_the_horizon():
    frame = example_table().rename(columns={"load": "y"}).assign(price=lambda rows: rows.index % 7)
    ready = prepared(frame, known_ahead="price", calendar=True, lookback=24, horizon=6)
    future, (mean, deviation) = whole(ready, "train").inputs.future[0], ready.encoding.ahead[0].pooled
    np.testing.assert_allclose(future[:, 0] * deviation + mean, np.arange(24, 30) % 7, atol=1e-5)
    np.testing.assert_allclose(future[:, 1], np.sin(np.arange(6) * np.pi / 12), atol=1e-5)


def test_horizon_0_estimates_the_last_step_from_other_inputs_and_so_do_the_baselines():
    sensors = np.random.default_rng(0).normal(size=(3000, 6))
    frame = pd.DataFrame(sensors, columns=list("abcdef")).assign(y=sensors[:, 0] + np.roll(sensors[:, 5], 49))
    ready = prepared(frame, inputs=list("abcdef"), lookback=50, horizon=0)
    assert (whole(ready, "val").inputs.past.shape[1:], ready.dataset.shape.horizon) == ((50, 6), 1)
    some = ready.baselines
    scores = {name: (some.label(name), some.scored(name, "test", "mse").scores["mse"]) for name in some.names}
    assert scores["ridge"][1] < 1e-4
    assert scores["last_value"] == scores["seasonal"] == ("training mean", pytest.approx(1, abs=0.2))
    with pytest.raises(InputError, match="cannot be an input"):
        prepared(frame, horizon=0)


@pytest.mark.parametrize("holes", [False, True])
def test_ridge_equals_scikit_learns(holes):
    from sklearn.linear_model import Ridge

    frame = example_table().rename(columns={"load": "y"})
    frame.loc[:: 7 if holes else 10**6, "y"] = np.nan if holes else 100
    ready = prepared(frame, lookback=10, horizon=3)
    batch = whole(ready, "train")
    past, seen = batch.inputs.past[..., 0].double(), batch.observed[:, 2, 0] > 0
    theirs = Ridge(alpha=1).fit((past - past[:, -1:])[seen], (batch.truth[:, 2, 0] - past[:, -1])[seen])
    np.testing.assert_allclose(ready.dataset.ridge.weight[2], theirs.coef_, atol=1e-4)


@pytest.mark.parametrize("name", ["lstm", "sde fused"])
def test_changing_the_test_rows_changes_no_weight_and_no_validation_score(name):
    frame = panel([120, 90, 12])
    position = frame.groupby("who").cumcount() / frame.groupby("who")["y"].transform("size")
    late = position >= 0.86
    changed = frame.assign(
        y=frame["y"].mask(late, 1e4).mask(position > 0.95),
        x=frame["x"].mask(late, -50),
        wind=frame["wind"].mask(late, "E"),
    )
    changed["weight"] = changed["weight"].mask(late)
    changed["t"] += late * frame.groupby("who").cumcount() * 5
    runs = []
    for table in (frame, changed):
        ready = prepared(table, id="who", inputs=["y", "x", "weight"], known_ahead="wind", lookback=6, horizon=2)
        runs.append(reports_of(attempt(BUILT_IN[name]), ready.dataset))
    torch.testing.assert_close(*map(final_weights, runs), rtol=0, atol=0)
    assert [epoch.val for epoch in only(Epoch, runs[0])] == [epoch.val for epoch in only(Epoch, runs[1])]


def test_a_plain_series_is_held_once_with_no_index_of_its_windows():
    dataset = prepared(counting(50_000), lookback=100, horizon=10).dataset
    assert (dataset.inputs.nbytes, dataset.targets, dataset.gaps) == (4 * 50_000, None, None)
    assert all(windows.first.size == windows.count.size == 1 for windows in dataset.splits.values())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"targets": "yy"}, 'no column "yy".*Did you mean "y"'),
        ({"lookback": 70}, "too few rows: its train part has 70"),
        ({"horizon": 16, "split": {"train": 0.7}}, "too few rows: its val part has 15"),
        ({"split": {"train": 90, "val": 10, "test": 10}}, "asks for 110 rows, but there are 100"),
        ({"targets": "word"}, "holds text"),
        ({"targets": "late"}, "no value in the train part"),
        ({"known_ahead": "y"}, "is a target"),
    ],
)
def test_data_that_cannot_be_trained_on_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        prepared(counting(word="w", late=[np.nan] * 80 + [1.0] * 20), **data)


@pytest.mark.parametrize(
    ("file", "data", "wanted"),
    [
        (
            "ETTh1.csv",
            {"targets": "OT", "lookback": 96, "split": {"train": 8640, "val": 2880, "test": 2880}},
            [0.0343, 0.0458, 0.0264],
        ),
        ("texas_electricity_demand_2019.csv", {"lookback": 168}, [0.207, 0.119, 0.068]),
    ],
)
def test_the_baselines_match_figures_worked_out_elsewhere(real_data, file, data, wanted):
    ready = prepare(load_spec({"data": {"path": str(real_data / "benchmarks" / file), "horizon": 24, **data}}))
    scores = [ready.baselines.scored(name, "test", "mse").scores["mse"] for name in ready.baselines.names]
    assert scores[:3] == pytest.approx(wanted, rel=0.008)
