import io
from collections import Counter, OrderedDict, defaultdict, deque

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from sweeps.trainers.state.portable import checksum, pack, unpack

scalars = st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats(allow_nan=False) | st.text(max_size=3)
numbers = st.lists(st.floats(-9, 9), max_size=3)
plain = st.recursive(
    scalars
    | st.binary(max_size=1)
    | numbers.map(torch.tensor)
    | numbers.map(np.array)
    | st.frozensets(st.integers(0, 7), max_size=2),
    lambda parts: st.one_of(
        *(st.lists(parts, max_size=3).map(kind) for kind in (list, tuple, lambda some: deque(some, 5))),
        *(
            st.dictionaries(scalars, parts, max_size=3).map(kind)
            for kind in (dict, OrderedDict, lambda some: defaultdict(list, some))
        ),
        st.text(max_size=4).map(Counter),
    ),
    max_leaves=8,
)


def through_a_checkpoint(value):
    torch.save(pack(value, "it"), file := io.BytesIO())
    return unpack(torch.load(io.BytesIO(file.getvalue()), weights_only=True), torch.device("cpu"))


@given(plain)
def test_what_has_a_checksum_comes_back_from_a_checkpoint_as_it_was(value):
    back = through_a_checkpoint(value)
    assert repr(back) == repr(value) and checksum(back) == checksum(value) is not None


@given(plain, plain)
def test_values_that_differ_have_different_checksums(one, other):
    assert repr(one) == repr(other) or checksum(one) != checksum(other)


@given(plain, st.sampled_from([object(), len, str, torch.nn.Parameter(torch.ones(1)), defaultdict(lambda: 0)]))
def test_what_a_checkpoint_would_change_has_no_checksum(value, odd):
    assert checksum([value, {"within": odd}]) is None
