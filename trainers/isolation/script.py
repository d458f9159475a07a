"""The text of `repro.py`."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from sweeps.trainers import torch_settings
from sweeps.trainers.diagnostics.comparison import LIMIT
from sweeps.trainers.diagnostics.tape import Tape
from sweeps.trainers.isolation.calls import Call
from sweeps.trainers.isolation.inputs import Unpacked
from sweeps.trainers.isolation.recipes import Recipe, is_literal, recipes
from sweeps.trainers.reports import Failure
from sweeps.trainers.state.moving import HOST
from sweeps.trainers.user_code.local_imports import imported_by

Symptom = Literal["raises", "dies", "not_finite", "zero", "differs"]

NAME, DATA = "repro.py", "repro.pt"
CPU_PASSED = "cpu: passed"
MAX_BYTES = 100 << 20
# What must hold of a result on the device, `got`, and how the script says that it does not.
_CHECKS = {
    "not_finite": ("got.isfinite().all() or not expected.isfinite().all()", "is not finite on the device alone"),
    "zero": ("got.any() or not expected.any()", "is zero on the device alone"),
    "differs": (f"(got - expected).norm() <= {LIMIT:g} * max(expected.norm(), 1e-3)", "differs between the two"),
}
_DEFAULT_FLAGS = {
    "cudnn.enabled": True,
    "cudnn.benchmark": False,
    "cudnn.deterministic": False,
    "cudnn.allow_tf32": True,
    "cuda.matmul.allow_fp16_accumulation": False,
}
_DEFAULT_USES_TF32 = {"cuda.matmul": False, "cudnn.conv": True, "cudnn.rnn": True}


@dataclass(frozen=True)
class Script:
    files: dict[str, bytes]
    holds_data: bool
    error: str | None  # what it should print, as a signature. None if its process should die.


def scripts(
    call: Call,
    symptom: Symptom,
    device: torch.device,
    failure: Failure | None,
    setup: Sequence[Path],
    faithful: bool = False,
) -> Iterator[Script]:
    """Those that hold least of the user's come first. The `faithful` ones keep the module's class and the data."""
    if symptom == "differs" and _draws(call):
        return  # its results would differ on a sound device too
    error = (
        _CHECKS[symptom][1] if symptom in _CHECKS else failure.signature if failure and symptom == "raises" else None
    )
    try:
        _arguments(call)
    except TypeError:
        return
    for recipe in recipes(call.copy_of_module(), faithful):
        for own_data in (True,) if faithful else (False, True):
            lines = [
                *_head(recipe, own_data, device, failure, setup),
                *_run(call, recipe, own_data),
                *_tail(symptom, device),
            ]
            files = {
                NAME: "\n".join([*lines, ""]).encode(),
                **recipe.files,
                **dict(_with_neighbours(setup)),
                **({DATA: _data(call)} if own_data else {}),
            }
            if sum(map(len, files.values())) <= MAX_BYTES:
                yield Script(files, own_data or recipe.pickled, error)


def _draws(call: Call) -> bool:
    run = call.prepare(HOST)[1]
    with Tape() as tape:
        run()
    return bool(tape.draws) or tape.hidden_draws


def _with_neighbours(files: Sequence[Path]) -> Iterator[tuple[str, bytes]]:
    """Those files, and the ones in or below their folders that they import."""
    waiting, seen = [(file.parent, Path(file.name)) for file in files], set[Path]()
    while waiting:
        root, place = waiting.pop()
        if place not in seen and (root / place).is_file():
            seen.add(place)
            yield str(place), (source := (root / place).read_bytes())
            for parts in (name.split(".") for name in imported_by(source, ".".join(place.parent.parts))):
                packages = (Path(*parts[:n], "__init__.py") for n in range(1, len(parts) + 1))
                waiting += [(root, one) for one in (Path(f"{Path(*parts)}.py"), *packages)]


def _setup(files: Sequence[Path], device: torch.device) -> list[str]:
    lines = [f"__import__({file.stem!r})" if not file.stem.isidentifier() else f"import {file.stem}" for file in files]
    if lines and device.type == torch._C._get_privateuse1_backend_name():  # which can be registered only once
        return [f'if not hasattr(torch, "{device.type}"):', *(f"    {line}" for line in lines)]
    return lines


def _head(
    recipe: Recipe, own_data: bool, device: torch.device, failure: Failure | None, setup: Sequence[Path]
) -> list[str]:
    about = ["# The inputs and weights are random, so this holds none of the original data."]
    if own_data:
        about = [f"# Random inputs and weights did not fail, so it loads the original ones from {DATA}, beside it."]
    if recipe.pickled:
        about = [
            *about[: int(own_data)],
            "# It loads the module from module.pt, which has random weights but the original's attributes.",
        ]
    if failure:
        about.insert(0, "# Seen: " + re.sub(r"[^ -~]", "?", failure.headline.partition("\n")[0])[:110])
    return [
        f'"""This passes on the CPU and fails on {device.type}."""',
        "",
        *about,
        "import platform",
        *(["from pathlib import Path"] if own_data or recipe.pickled else []),
        "",
        "import torch",
        "from torch.utils._pytree import tree_leaves",
        *_setup(setup, device),
        *(f"import {name}" for name in recipe.imports),
        "",
        f'DEVICE = "{device if device.index else device.type}"',
        *_flags(),
    ]


def _flags() -> Iterator[str]:
    now = torch_settings.current()
    for name, default in _DEFAULT_FLAGS.items():
        if now[name] != default:
            yield f"torch.backends.{name} = {now[name]}"
    if now["matmul_precision"] != "highest":
        yield f'torch.set_float32_matmul_precision("{now["matmul_precision"]}")'
    for scope, default in _DEFAULT_USES_TF32.items():
        precision = attrgetter(scope)(torch.backends).fp32_precision
        if (precision == "tf32") != default:
            yield f'torch.backends.{scope}.fp32_precision = "{precision}"'
    if now["default_dtype"] != torch.float32:
        yield f"torch.set_default_dtype({now['default_dtype']})"
    if now["deterministic"]:
        yield f"torch.set_deterministic_debug_mode({now['deterministic']})"


def _run(call: Call, recipe: Recipe, own_data: bool) -> list[str]:
    tensors, forward = call.inputs.tensors, f"outputs = tree_leaves(module({_arguments(call)}))"
    body = ["torch.manual_seed(0)", f"module = {recipe.expression}.to(device)"]
    gradient = "torch.randn(y.shape)"
    if own_data:
        body += [f'saved = torch.load(Path(__file__).with_name("{DATA}"))', 'module.load_state_dict(saved["weights"])']
        body += ['inputs = saved["inputs"]']
        gradient = 'saved["gradients"][n]'
    else:
        body += [f"inputs = [{', '.join(map(_random, tensors))}]"]
    contexts = [] if call.backward else ["torch.no_grad()"]
    contexts += [f"torch.autocast(torch.device(DEVICE).type, {call.autocast})"] if call.autocast else []
    body += [f"with {', '.join(contexts)}:", f"    {forward}"] if contexts else [forward]
    body += ["outputs = dict(enumerate(filter(torch.is_tensor, outputs)))"]
    if call.gradients:
        body += [
            f"sum((y * {gradient}.to(y)).sum() for n, y in outputs.items() if n in {list(call.gradients)}).backward()"
        ]
    body += [
        'leaves = [*module.named_parameters(), *((f"input {n}", x) for n, x in enumerate(inputs))]',
        'results = {f"the gradient of {name}": x.grad for name, x in leaves if x.grad is not None}',
        'return {name: x.cpu() for name, x in (results | {f"output {n}": y for n, y in outputs.items()}).items()}',
    ]
    return ["", "", "def run(device):", *(f"    {line}" for line in body), "", ""]


def _tail(symptom: Symptom, device: torch.device) -> list[str]:
    card = ", torch.cuda.get_device_name(DEVICE)" if device.type == "cuda" else ""
    lines = [
        'print("python", platform.python_version(), "torch", torch.__version__, platform.platform())',
        f'print("cuda", torch.version.cuda, "cudnn", torch.backends.cudnn.version(){card})',
        'on_cpu = run("cpu")' if symptom in _CHECKS else 'run("cpu")',
        f'print("{CPU_PASSED}", flush=True)',
    ]
    if symptom in _CHECKS:
        holds, complaint = _CHECKS[symptom]
        lines += [
            "on_device = run(DEVICE)",
            "for name, expected in on_cpu.items():",
            "    got = on_device.get(name, 0 * expected)",
            f'    assert {holds}, f"{{name}} {complaint}"',
        ]
    return [*lines, *([] if symptom in _CHECKS else ["run(DEVICE)"]), 'print(f"{DEVICE}: passed")']


def _arguments(call: Call) -> str:
    """Raises TypeError for an object that has no short form."""
    turns = {id(tensor): turn for turn, tensor in enumerate(call.inputs.tensors)}
    copies = ", copy=True" if any(getattr(part, "inplace", False) for part in call.module.modules()) else ""

    def text(value: Any) -> str:
        if isinstance(value, Tensor):
            turn = turns[id(value)]
            if turn in call.inputs.gapped:
                return f"torch.stack([inputs[{turn}].to(device)] * 2, -1)[..., 0]"
            return f"inputs[{turn}]" if turn in call.inputs.stay else f"inputs[{turn}].to(device{copies})"
        if isinstance(value, Unpacked):
            options = f"{value.listed_lengths()}, batch_first=True, enforce_sorted=False"
            return f"torch.nn.utils.rnn.pack_padded_sequence({text(value.padded)}, {options})"
        if is_literal(value):
            return repr(value)
        if type(value) in (list, tuple):
            parts = ", ".join(map(text, value))
            return f"[{parts}]" if isinstance(value, list) else f"({parts}{',' if len(value) == 1 else ''})"
        if type(value) is dict:
            return "{" + ", ".join(f"{text(key)}: {text(part)}" for key, part in value.items()) + "}"
        raise TypeError(type(value))

    args, kwargs = call.inputs.values
    named = [f"{k}={text(v)}" if k.isidentifier() else f"**{text({k: v})}" for k, v in kwargs.items()]
    return ", ".join([*map(text, args), *named])


def _random(like: Tensor) -> str:
    shape = list(like.shape)
    dtype = "" if like.dtype in (torch.get_default_dtype(), torch.int64) else f", dtype={like.dtype}"
    if like.is_floating_point() or like.is_complex():
        return f"torch.randn({shape}{dtype}{', requires_grad=True' if like.requires_grad else ''})"
    low, high = (int(like.min()), int(like.max())) if like.numel() else (0, 0)
    return f"torch.randint({low}, {high + 1}, {shape}{dtype})"


def _data(call: Call) -> bytes:
    inputs = call.inputs.fresh().tensors
    torch.save(
        {"weights": call.module.state_dict(), "inputs": inputs, "gradients": call.gradients}, file := io.BytesIO()
    )
    return file.getvalue()
