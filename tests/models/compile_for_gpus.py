"""Compiles the Triton kernels with no GPU, in a process that does not interpret them. ptxas prints what each needs.

TRITON_DUMP_PTXAS_LOG=1 python -m tests.models.compile_for_gpus STATE,HIDDEN ...
"""

import sys

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from sweeps.models.gpu import random, sde


def compile_for(capability, kernel, constants, options):
    """As a launch would: torch aligns every tensor, and no integer is specialised."""
    types = {"seed": "*i64"} | dict.fromkeys(constants, "constexpr")
    signature = {p.name: types.get(p.name) or p.annotation_type or "*fp32" for p in kernel.params}
    aligned = {(n,): [["tt.divisibility", 16]] for n, kind in enumerate(signature.values()) if kind.startswith("*")}
    source = ASTSource(kernel, signature, constants, aligned)
    compiled = triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)
    assert compiled.asm["cubin"]
    assert compiled.metadata.shared <= 48 * 1024  # which every card has
    return compiled.asm["ptx"]


if __name__ == "__main__":
    versions = {tuple(sde.tiles(*map(int, size.split(","))).items()) for size in sys.argv[1:]}
    for capability in (80, 90):
        ptx = compile_for(capability, random.fill, {"block": random.BLOCK}, random.OPTIONS)
        assert "fma." not in ptx
        assert ".approx" not in ptx
        for version in sorted(versions):
            for kernel in (sde.solve, sde.pull_back):
                assert "tf32" not in compile_for(capability, kernel, dict(version), sde.OPTIONS)
