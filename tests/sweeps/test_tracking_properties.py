"""Whatever a script calls a metric or a setting, MLflow accepts the key."""

from hypothesis import example, given
from hypothesis import strategies as st

from sweeps.tracking.runs import safe_key
from sweeps.tracking.store import import_mlflow

NAMES = st.text("/.a _\n@é\ud800", max_size=6) | st.text(max_size=8) | st.text("a/.", min_size=235, max_size=260)


@given(NAMES, NAMES)
@example("/acc", "acc")
@example("..a", ".")
@example("", "a/")
def test_every_name_gets_a_valid_key_of_its_own(name, other_name):
    validation = import_mlflow().utils.validation
    key = safe_key(name)
    validation._validate_metric(key, 0.0, 0, 0)
    validation._validate_param(key, "")
    assert key.strip()  # a server treats an empty key as missing
    assert (key == safe_key(other_name)) == (name == other_name)
