"""What to say of the operation, or the tensor, from which a value that is not finite came."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from sweeps.trainers.reports import Diagnosis

# Of several that meet, the first is followed: a mask's infinities and a label's NaNs are often there on purpose.
_BLAME = ("overflow", "domain", "data", "weights", "elsewhere")


@dataclass(frozen=True)
class Site:
    where: str | None = None
    modules: list[nn.Module] = field(default_factory=list)  # whose calls are under way, the innermost first

    def __str__(self) -> str:
        return f" at {self.where}" if self.where else ""


@dataclass(frozen=True)
class Origin:
    diagnosis: Diagnosis
    site: Site
    nan: bool
    constant: bool = False  # the code itself wrote it

    @property
    def computed(self) -> bool:
        return self.diagnosis.kind in ("overflow", "domain")

    @property
    def precedence(self) -> tuple[bool, bool, int]:
        return not self.nan, self.constant, _BLAME.index(self.diagnosis.kind)

    def turned_to_nan(self, operation: str, site: Site) -> "Origin":
        sentence = f"{self.diagnosis.sentence} Then {operation}{site} makes a NaN of it."
        return replace(self, diagnosis=replace(self.diagnosis, sentence=sentence), nan=True)


def is_finite(tensor: Tensor) -> bool:
    checkable = tensor.layout == torch.strided and (tensor.is_floating_point() or tensor.is_complex())
    return not checkable or tensor.is_meta or bool(tensor.isfinite().all())


def first_bad(tensor: Tensor) -> tuple[list[int], float]:
    """Its place and its value. A NaN comes before an infinity."""
    values = tensor.detach().cpu()
    place = (values.isnan() if values.isnan().any() else values.isinf()).nonzero()[0].tolist()
    return place, _value_at(values, values.shape, place)


def of_operation(name: str, operands: list[Any], output: Tensor, pointwise: bool, site: Site, backward: bool) -> Origin:
    """It had only finite tensors. If `backward`, it is the gradient of the operation `name` that is being taken."""
    place, value = first_bad(output)
    tensors = [one.detach().cpu() for one in operands if isinstance(one, Tensor) and one.numel()]
    numbers = [one for one in operands if isinstance(one, float | int) and not isinstance(one, bool)]
    constant = not all(map(math.isfinite, numbers))
    if pointwise and not constant:
        numbers = [_value_at(one, output.shape, place) for one in tensors] + numbers
        overflows = math.isinf(value) and all(numbers) and max(map(abs, numbers), default=0) > 10
        call = f"{name}({', '.join(f'{number:.3g}' for number in numbers)})"
    else:
        largest = max((one.abs().max().item() for one in tensors if one.is_floating_point()), default=0)
        overflows = not constant and largest > torch.finfo(output.dtype).max ** 0.25
        call = f"{name} of values up to {largest:.3g}" if overflows else name
    subject = f"The gradient of {name}" if backward else call
    within = f", which is beyond {str(output.dtype).removeprefix('torch.')}" if overflows else ""
    sentence = f"{subject}{site} {'is' if backward else 'gives'} {value}{within}."
    return Origin(Diagnosis("overflow" if overflows else "domain", sentence, name), site, math.isnan(value), constant)


def of_data(name: str, tensor: Tensor, site: Site, item: str | None = None) -> Origin:
    place, value = first_bad(tensor)
    item = item or (f"item {place[0]}" if place else "it")
    read = f" It is read{site}." if site.where else ""
    return Origin(Diagnosis("data", f"{name} holds {value} at {place}, in {item}.{read}"), site, math.isnan(value))


def of_unknown(name: str | None, tensor: Tensor, site: Site) -> Origin:
    """No operation that was traced has made it."""
    value = first_bad(tensor)[1]
    if isinstance(tensor, nn.Parameter):
        found = Diagnosis("weights", f"The weight {name or 'that is read' + str(site)} holds {value}.")
    else:
        found = Diagnosis("elsewhere", f"{name or 'A tensor'} already holds {value} when it is read{site}.")
    return Origin(found, site, math.isnan(value))


def _value_at(tensor: Tensor, shape: torch.Size, place: list[int]) -> float:
    value = tensor.broadcast_to(shape)[tuple(place)].item()
    return abs(value) if isinstance(value, complex) else float(value)
