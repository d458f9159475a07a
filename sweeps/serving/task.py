from pathlib import Path

from torch import nn

from sweeps.serving.path import hide_other_copies
from sweeps.tasks.saved import EXPORT
from sweeps.upgrade.exports import open_export


def load_module(path: Path) -> nn.Module:
    hide_other_copies()
    description, tensors, code = open_export(path)
    return EXPORT.validate_python(description).recipe.module(tensors, code)
