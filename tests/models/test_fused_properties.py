import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.models.engines import FUSED_SOLVERS, worst_difference

PROBLEMS = st.fixed_dictionaries(
    {
        "solver": st.sampled_from(FUSED_SOLVERS),
        "rows": st.integers(2, 100),
        "state": st.integers(1, 19),
        "hidden": st.integers(0, 37),
        "observations": st.integers(1, 15),
        "steps": st.integers(1, 4),
        "irregular": st.booleans(),
        "seed": st.integers(0, 1000),
    }
)


@given(PROBLEMS)
def test_the_compiled_kernel_matches_torchsde_in_paths_and_gradients(problem):
    assert worst_difference(**problem) < 1e-4


@given(PROBLEMS)
def test_the_portable_backward_pass_is_exact(problem):
    assert worst_difference(**problem, dtype=torch.float64) < 1e-10
