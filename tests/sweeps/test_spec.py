import re

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sweeps
from sweeps.errors import InputError
from sweeps.kinds import load_spec
from sweeps.record.secrets import hidden
from sweeps.spec.load import parse_assignment, read_document
from sweeps.spec.space import parse_space
from sweeps.trainers.forecasting.records import ModelConfig
from tests.kit import ROOT

EXAMPLES = ROOT / "examples"
SPECS = sorted(EXAMPLES.glob("*.yaml")) + sorted(EXAMPLES.glob("tasks/*.yaml"))


@pytest.fixture
def load(tmp_path):
    def load(text, *assignments):
        (tmp_path / "sweep.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load_spec(tmp_path / "sweep.yaml", dict(map(parse_assignment, assignments)))

    return load


MISTAKES = {
    "serach: {}": 'serach: unknown key. Did you mean "search"?',
    "data: {split: {trian: 5}}": 'data.split.trian: unknown key. Did you mean "train"?',
    "train: {epoch: 3}": 'train.epoch: unknown setting. Did you mean "epochs"?',
    "models: {lstm: {hiden: 3}}": 'models.lstm.hiden: unknown setting. Did you mean "hidden"?',
    "models: {ltsm: {}}": 'no model type "ltsm"',
    "models: {lstm: {layers: {values: [1, 0]}}}": "models.lstm.layers: must be greater than or equal to 1, not 0",
    "models: {lstm: {layers: [1, 2]}}": "write {values: [1, 2]}",
    "models: {lstm: {dropout: {min: 0, max: 2}}}": "models.lstm.dropout: must be less than 1",
    "models: {lstm: 3}": "models.lstm: must be a mapping",
    "models: {sde: {solver: euler, sde_type: stratonovich}}": (
        'models.sde.solver: "euler" solves Ito SDEs, but sde_type is "stratonovich". Use "heun"'
    ),
    "models: {sde: {solver: {values: [srk, milstein]}, noise: general}}": 'does not take general noise. Use "euler"',
    "train: {lr: {distribution: log_uniform, min: 1e-4, max: 1e-2}}": "Use log_uniform_values",
    "train: {lr: {min: 2, max: 1}}": "train.lr: min must not be above max",
    "train: {lr: {vals: [1]}}": 'Did you mean "values"?',
    "{search: {method: grid}, train: {lr: {min: 0.1, max: 1}}, models: {lstm: }}": "train.lr: a grid search needs",
    "search: {time_limit: soon}": "Write it like 90s, 30m or 1h30m",
    "resources: {ranks: 2, gpus: 0.5}": "NCCL refuses two ranks on one GPU",
    "data: {split: {train: 0.9, val: 0.2}}": "add up to 1.1",
    "metric: rmse": "metric: must be 'mse', 'mae', 'mase', 'msse' or 'crps'",
    "format: 2": "newer than this version",
    "name: a\nname: b": "line 2: found duplicate key",
    "data:\n\tpath: x": "Indent with spaces",
    "models: {m: {class: 'absent.py:Net'}}": "models.m.class: cannot read",
    f"models: {{m: {{class: '{EXAMPLES}/my_model.py:GRUForcaster'}}}}": 'Did you mean "GRUForecaster"?',
    f"models: {{m: {{class: '{EXAMPLES}/my_model.py:GRUForecaster', widht: 3}}}}": 'Did you mean "width"?',
    f"models: {{m: {{dynamics: '{EXAMPLES}/my_sde.py:MeanReverting', solver: euler}}}}": '"euler" solves Ito SDEs',
    "a: " + "[" * 5000: "nested more than 20 deep",
    "a: &a [1,1,1,1,1,1,1,1,1]\n"
    + "".join(
        f"{b}: &{b} [{','.join([f'*{a}'] * 9)}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)
    ): "more than 20,000 values",
    "#" * 100_001: "at most 100,000 bytes",
}


@pytest.mark.parametrize("text", MISTAKES, ids=[text[:40].replace(str(ROOT), "") for text in MISTAKES])
def test_a_mistake_is_named_with_its_place_and_its_remedy(load, text):
    with pytest.raises(InputError, match=f"sweep.yaml: .*{re.escape(MISTAKES[text])}"):
        load(text)


def test_a_spec_reads_as_people_type_it(load, tmp_path):
    text = "data: {path: ../x.csv, targets: 2024}\r\nsearch: {time_limit: 1h30m}\r\n"
    text += "train: {lr: 1e-4}\r\nmodels:\r\n  lstm:\r\n    linear: no\r\ntracking:\r\n"
    spec = load(text.encode("utf-16"), "search.trials=3", "models.lstm.hidden={values: [4]}")
    config = spec.blocks()["lstm"].config({})
    assert (spec.data.path, spec.data.targets, spec.search.time_limit, spec.search.trials) == (
        str(tmp_path.parent / "x.csv"),
        ["2024"],
        5400,
        3,
    )
    assert (config["train"]["lr"], config["model"]["linear"], config["model"]["hidden"]) == (1e-4, False, 4)


def test_dynamics_get_their_own_settings_and_the_blocks_that_they_ask_for(load):
    spec = load(f"models: {{m: {{dynamics: '{EXAMPLES}/my_sde.py:MeanReverting', state: 5, width: 7}}}}")
    model = ModelConfig.of(spec.blocks()["m"].config({}))
    assert (model.options, model.settings["solver"]) == ({"state": 5, "width": 7}, "heun")


@pytest.mark.parametrize(
    ("written", "values"),
    [
        ({"min": 1, "max": 3}, [1, 2, 3]),
        ({"min": 1.0, "max": 2}, [1, 1.5, 2]),
        ({"distribution": "log_uniform_values", "min": 1e-4, "max": 1e-2}, [1e-4, 1e-3, 1e-2]),
        ({"distribution": "log_uniform", "min": -2, "max": 0}, [0.135335, 0.367879, 1]),
        ({"distribution": "q_log_uniform_values", "min": 8, "max": 128, "q": 8}, [8, 32, 128]),
        ({"distribution": "inv_log_uniform", "min": 0, "max": 2}, [0.135335, 0.367879, 1]),
        ({"distribution": "log_normal", "mu": 0, "sigma": 1}, [0.0454914, 1, 21.9822]),
        ({"distribution": "normal", "mu": 5, "sigma": 1}, [1.90977, 5, 8.09023]),
    ],
)
def test_ranges_mean_what_they_do_in_wandb_sweeps(written, values):
    assert [parse_space(written).at(point) for point in (0, 0.5, 1)] == values


JUNK = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 3)
    | st.floats()
    | st.sampled_from(["", "x", "a.py:B", "uniform", "q_normal"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["min", "max", "q", "values", "distribution", "type", "class"]), inner, max_size=3
        )
    ),
    max_leaves=5,
)


@given(st.data())
def test_any_value_anywhere_is_accepted_or_refused_with_a_message(data):
    for key in [
        "data",
        "data.split.val",
        "setup",
        "train.lr",
        "models",
        "models.sde",
        "models.sde.dynamics",
        "models.lstm.layers",
        "search.time_limit",
    ]:
        try:
            assert load_spec(None, {key: data.draw(JUNK)}).format == 1
        except InputError as error:
            assert str(error).startswith(key.split(".")[0])


@pytest.mark.parametrize("path", SPECS, ids=[path.name for path in SPECS])
def test_the_examples_load_and_fit_the_json_schema(path):
    assert load_spec(path).models
    jsonschema.validate(read_document(path), sweeps.spec_schema())


def test_the_json_schema_catches_a_wrong_key():
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"models": {"lstm": {"hiden": 3}}}, sweeps.spec_schema())


def test_a_distribution_that_overflows_is_a_mistake_in_the_spec():
    block = {
        "task": f"{ROOT}/examples/tasks/classifier.py:Classifier",
        "hidden": {"distribution": "log_normal", "mu": 1000},
    }
    with pytest.raises(InputError, match="hidden"):
        load_spec({"models": {"net": block}}).blocks()


SECRET = st.text("abc/?#&=:@;", min_size=1, max_size=6).map(lambda marks: f"XY{marks}XY")


@given(SECRET, SECRET, st.sampled_from(["https://{}@host?k={}", "db://ann:{}@host:1/runs?a=1&b={}"]))
def test_no_part_of_a_secret_is_shown_whatever_marks_it_holds(first, second, uri):
    assert "XY" not in hidden(uri.format(first, second.replace("&", "%26")))
