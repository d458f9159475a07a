"""The spec that `sweeps init --script` writes."""

import re
from pathlib import Path
from typing import Any

import yaml

from sweeps.scripts.block import ScriptKeys
from sweeps.scripts.outline import Argument, Outline

_RATES = r"(^|_)(lr|learning_rate|weight_decay|wd)(_init)?$"
_SIZES = r"hidden(_size|_dim|_units)?$|^(nhid|emsize|n_embd|(emb|embed|embedding)_(size|dim)|units|latent_(size|dim))$"
_LENGTHS = r"^((max|n|num|total)[_-])?(epochs|steps|iters|iterations)$"
_HIGHER_IS_BETTER = r"(?i)acc|auc|f1|bleu|reward|precision|recall|iou|dice|elbo|likelihood"


def commented_spec(found: Outline, script: str) -> tuple[str, list[str]]:
    """Its text, and what is left for the user to do."""
    metric = _metric([*found.logged] or [*found.printed])
    block: dict[str, Any] = {"script": script}
    if found.hydra:
        block["command"] = ["${interpreter}", "${program}", "${args_no_hyphens}"]
    if not found.logged:
        block["printed"] = {metric: found.printed.get(metric, r"val_loss\s*(\S+)")}
    spaces = {one.name: space for one in found.arguments if (space := _space(one))}
    higher = re.search(_HIGHER_IS_BETTER, metric) and not re.search("(?i)loss|neg|error", metric)
    goal = "maximize" if higher else "minimize"
    others = [name for name in found.logged if name != metric]
    lines = [
        _line("metric", {"name": metric, "goal": goal}) + (f"  # it also logs {_flow(others)}" if others else ""),
        "search: {trials: 24}",
        "models:",
        f"  {_flow(re.sub(r'[^A-Za-z0-9_]', '', Path(script).stem) or 'script')}:",
        *(f"    {_line(key, value)}" for key, value in block.items()),
        "    args: []  # fixed arguments, such as [--epochs, 6]",
        *(f"    {_line(name, space)}" for name, space in spaces.items()),
    ]
    if rest := [one for one in found.arguments if one.name not in spaces and one.name not in ScriptKeys.model_fields]:
        lines.append("    # Its other arguments. Give one a value, or search it with {values: [...]}.")
        lines += [f"    # {_line(one.name, {'values': one.choices} if one.choices else one.default)}" for one in rest]
    to_do = [f"It ranks by {metric}, which is a guess from the script's text."]
    if not (found.logged or found.printed):
        to_do = ["No score was found in the script's text. Set metric, and `printed` unless the script logs it."]
    to_do += [f"It searches {', '.join(spaces)}." if spaces else "It searches nothing yet: add the settings to try."]
    if needed := [one.name for one in found.arguments if one.required and one.name not in spaces]:
        to_do.append(f"The script needs {', '.join(needed)}. Put that under `args`.")
    if endless := [one for one in found.arguments if re.search(_LENGTHS, one.name) and one.default in (-1, 0, None)]:
        to_do.append(f"Each trial must end by itself, so check {endless[0].name}, which is {endless[0].default}.")
    return "\n".join(lines) + "\n", to_do


def _metric(names: list[str]) -> str:
    """A score on validation comes first, and then one on a test split. Among those, a loss does."""
    wanted = ("(?i)val|dev", "(?i)test", "(?i)loss")
    return min(names or ["val_loss"], key=lambda name: [not re.search(pattern, name) for pattern in wanted])


def _space(argument: Argument) -> dict[str, Any] | None:
    """Around its default, for the settings that are nearly always worth a search."""
    name, value = argument.name.lower().replace("-", "_"), argument.default
    if type(value) not in (int, float):
        return None
    if "dropout" in name:
        return {"distribution": "uniform", "min": 0.0, "max": 0.5}
    if value > 0 and re.search(_RATES, name):
        return {
            "distribution": "log_uniform_values",
            "min": float(f"{value / 10:.6g}"),
            "max": float(f"{value * 3:.6g}"),
        }
    if type(value) is int and value > 1 and re.search(_SIZES, name):
        return {"values": [value // 2, value, value * 2]}
    if type(value) is int and value > 0 and name.endswith("layers"):
        return {"values": sorted({max(1, value - 1), value, value + 1})}
    return None


def _flow(value: Any) -> str:
    """As YAML on one line, whatever it holds."""
    plain = list(value) if isinstance(value, tuple | set) else value
    style = '"' if re.search(r"\\[nrxu]", ascii(plain).replace("\\\\", "")) else None
    return yaml.safe_dump([plain], default_flow_style=True, default_style=style, sort_keys=False, width=1e9)[1:-2]


def _line(key: str, value: Any) -> str:
    return f"{_flow(key)}: {_flow(value)}"
