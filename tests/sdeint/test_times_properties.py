import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.sdeint.equations import BACKPROPS, Neural, compare


@given(
    st.lists(st.integers(-40, 40), min_size=2, max_size=6, unique=True),
    st.sampled_from([0.05, 0.1, 0.07, 1 / 3, 2.0]),
    st.sampled_from([torch.float32, torch.float64]),
    st.sampled_from(BACKPROPS),
)
def test_any_times_are_rounded_as_torchsde_rounds_them(times, dt, dtype, backprop):
    class Stepwise(Neural):
        def f(self, t, y):
            return super().f(t, y) * (1 + (t * 10).floor() % 2)

    ts = (torch.tensor(sorted(times), dtype=torch.float64) / 50).to(dtype)
    compare(Stepwise("stratonovich"), ts, backprop, "none", method="midpoint", dt=dt)
