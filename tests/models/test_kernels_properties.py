import pytest
import torch

pytest.importorskip("numba")


def test_the_kernels_tanh_is_within_a_few_roundings_of_the_true_one():
    from numba import njit

    from sweeps.models.kernels.arithmetic import tanh
    from sweeps.models.kernels.simd import WIDTH, tile

    @njit
    def apply(numbers):
        vectors = tile(numbers, 0, WIDTH)
        for index in range(len(numbers) // WIDTH):
            vectors[index] = tanh(vectors[index])

    sizes = torch.cat([torch.linspace(1e-3, 12, 80_000), torch.logspace(-30, 38, 799), torch.tensor([torch.inf])])
    numbers = torch.cat([sizes, -sizes])
    wanted = numbers.double().tanh()
    apply(numbers.numpy())
    assert (numbers / wanted - 1).abs().max() < 5e-7
