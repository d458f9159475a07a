"""Tells from its name whether a file holds weights."""

import re

# A file that only may hold weights counts if the script wrote none that surely does.
SURELY_WEIGHTS = re.compile(r"(?i)\.(pt|pt2|pth|pth\.tar|ckpt|safetensors|onnx|keras|distcp)$")
MAYBE_WEIGHTS = re.compile(
    r"(?i)(\.(bin|h5|hdf5|npz|pkl|pickle|joblib|msgpack|eqx)|(weight|model|checkpoint|ckpt)[^.]*(\.(json|npy|tar))?)$"
)


def may_hold_weights(name: str) -> bool:
    name = name.rpartition("/")[2]
    return bool(SURELY_WEIGHTS.search(name) or MAYBE_WEIGHTS.search(name))
