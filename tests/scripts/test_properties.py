"""The parts that take whatever a script prints, is given or writes."""

import contextlib
import io
import json

import yaml
from hypothesis import given
from hypothesis import strategies as st

from sweeps.cluster.runner import environment
from sweeps.trainers.reports import Failure, Isolated, Reproduction
from sweeps.trainers.scripts.channel import Evidence
from sweeps.trainers.scripts.console import Console, parse_score
from sweeps.trainers.scripts.redaction import Redactor
from sweeps.trainers.scripts.script import dump_json

NUMBERS = st.floats(allow_nan=False, allow_infinity=False)
WRAPPERS = ["{}", "{},", "{}]", "{}%", "np.float64({})", "tensor([{}])", "array({}, dtype=float32)", "{},acc=0.5"]
WRAPPERS += ["tensor({},", "tensor({}, device='cuda:0')", "tensor({}, grad_fn=<MseLossBackward0>)"]


@given(st.lists(st.tuples(NUMBERS, st.sampled_from(["\n", "\r", "\r\n", ", lr 3\n"]))), st.integers(1, 9))
def test_scores_are_the_same_however_the_output_is_cut_into_pieces(lines, size):
    text, console = "".join(f"| loss {value}{end}" for value, end in lines), Console({"loss": r"loss (\S+)"})
    with contextlib.redirect_stdout(io.StringIO()):
        read = [value for at in range(0, len(text), size) for _, value in console.take(text[at : at + size])]
    assert read == [value for value, _ in lines]


@given(NUMBERS, st.sampled_from(WRAPPERS))
def test_a_score_is_read_from_the_repr_that_holds_it(value, wrapper):
    assert parse_score("loss", wrapper.format(value)) == value


@given(st.recursive(NUMBERS | st.text(st.characters(categories=["L", "N", "P"])) | st.just("1e-05"), st.lists))
def test_pyyaml_and_json_read_the_same_settings(value):
    text = dump_json({"setting": value})
    assert yaml.safe_load(text) == json.loads(text) == {"setting": value}


@given(st.lists(st.sampled_from(["s3cr3t-t0k3n", "s3cr", "\n", "-t0k", "s"])), st.integers(1, 9))
def test_a_secret_is_redacted_however_the_output_is_cut_into_pieces(parts, size):
    with environment({"TOKEN": "s3cr3t-t0k3n"}):
        text, redactor = "".join(parts), Redactor(["TOKEN"])
    pieces = [redactor.redact_stream(text[start : start + size]) for start in range(0, len(text), size)]
    assert "".join(pieces) + redactor.flush() == text.replace("s3cr3t-t0k3n", "$TOKEN")


@given(st.text(), st.binary())
def test_evidence_is_stored_whole(message, content):
    failure = Failure("exception", message, shapes={"x": [1, 2]})
    outcomes, files = {"replay": None, "repeat": failure}, Reproduction({"repro.pt": content})
    evidence = Evidence(failure, outcomes, Isolated("rnn", shapes=[[1]]), files)
    assert Evidence.load(evidence.dump()) == evidence
