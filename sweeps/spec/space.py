"""Search spaces, written as in W&B Sweeps.

A coordinate in a space is an index for a choice, and a number in [0, 1] for a range. The samplers see only
coordinates, so one quantile function is all that a distribution needs.
"""

import bisect
import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, TypeGuard

from sweeps.errors import nearest
from sweeps.models.settings import Values

KEYS = ("value", "values", "probabilities", "distribution", "min", "max", "q", "mu", "sigma", "a", "b")


@dataclass(frozen=True)
class Choice:
    values: tuple[Any, ...]
    probabilities: tuple[float, ...] | None = None

    def at(self, coordinate: float) -> Any:
        return self.values[int(coordinate)]

    def coordinates(self) -> list[float]:
        return list(range(len(self.values)))

    def centre(self, default: Any) -> float:
        if self.probabilities:
            return self.probabilities.index(max(self.probabilities))
        return self.values.index(default) if default in self.values else (len(self.values) - 1) // 2

    def extremes(self) -> tuple[Any, ...]:
        return self.values

    @property
    def is_ordered(self) -> bool:
        return all(map(is_number, self.values))

    def locate(self, value: Any) -> float | None:
        """Its coordinate, or None if it is not on offer."""
        return float(self.values.index(value)) if value in self.values else None


@dataclass(frozen=True)
class Range:
    quantile: Callable[[float], float]
    count: int | None = None  # how many values it has, where they are evenly spaced

    def at(self, coordinate: float) -> Any:
        return self.quantile(coordinate)

    def coordinates(self) -> list[float] | None:
        return [(index + 0.5) / self.count for index in range(self.count)] if self.count else None

    def centre(self, default: Any) -> float:
        return 0.5

    def extremes(self) -> tuple[Any, ...]:
        return self.quantile(0.0), self.quantile(1.0)

    def locate(self, value: Any) -> float | None:
        """Its coordinate, which for a number beyond an end lies beyond 0 or 1."""
        (low, high), middle = self.extremes(), self.quantile(0.5)
        if not is_number(value) or low == high:
            return None
        if low <= value <= high:  # a rounded value has a stretch of coordinates
            first, last = (find(range(_FINE), value, key=lambda n: self.quantile(n / _FINE)) for find in _BISECTIONS)
            return (first + last) / 2 / _FINE
        if min(low, value) > 0 and abs(middle - math.sqrt(low * high)) < abs(middle - (low + high) / 2):
            return math.log(value / low) / math.log(high / low)
        return (value - low) / (high - low)


Space = Choice | Range
MAX_GRID_AXIS = 10_000
_FINE, _BISECTIONS = 1 << 24, (bisect.bisect_left, bisect.bisect_right)


def _between(low: float, high: float) -> Callable[[float], float]:
    return lambda u: low + u * (high - low)


def _normal(mu: float, sigma: float) -> Callable[[float], float]:
    return lambda u: NormalDist(mu, sigma).inv_cdf(0.001 + 0.998 * u)


def _beta(a: float, b: float) -> Callable[[float], float]:
    from scipy.special import betaincinv

    return lambda u: float(betaincinv(a, b, u))


# name: (its two parameters, and the quantile function that they give)
_DISTRIBUTIONS: dict[str, tuple[tuple[str, str], Callable[..., Callable[[float], float]]]] = {
    "uniform": (("min", "max"), _between),
    "int_uniform": (("min", "max"), lambda a, b: lambda u: min(int(b), int(a) + int(u * (b - a + 1)))),
    "log_uniform_values": (("min", "max"), lambda a, b: lambda u: a * (b / a) ** u),
    "log_uniform": (("min", "max"), lambda a, b: lambda u: math.exp(a + u * (b - a))),
    "inv_log_uniform_values": (("min", "max"), lambda a, b: lambda u: a * (b / a) ** u),
    "inv_log_uniform": (("min", "max"), lambda a, b: lambda u: math.exp(-b + u * (b - a))),
    "normal": (("mu", "sigma"), _normal),
    "log_normal": (("mu", "sigma"), lambda mu, sigma: lambda u: math.exp(_normal(mu, sigma)(u))),
    "beta": (("a", "b"), _beta),
}
DISTRIBUTIONS = (
    "constant",
    "categorical",
    "categorical_w_probabilities",
    *_DISTRIBUTIONS,
    *(f"q_{name}" for name in _DISTRIBUTIONS if not name.startswith("in")),
)


def parse_space(written: Any, real: bool = False) -> Space:
    """A fixed value is a choice of one. `real` says that the setting is not an integer. Raises ValueError."""
    if not isinstance(written, dict):
        return Choice((written,))
    for key in written:
        if key not in KEYS:
            raise ValueError(f'"{key}" is not part of a search space. {nearest(key, KEYS)}')
    name = written.get("distribution")
    if name is not None and name not in DISTRIBUTIONS:
        raise ValueError(f'there is no distribution "{name}". {nearest(name, DISTRIBUTIONS)}')
    if "value" in written:
        _only(written, "value")
        return Choice((written["value"],))
    if "values" in written:
        _only(written, "values", "probabilities")
        return _choice(written["values"], written.get("probabilities"))
    whole = not real and all(isinstance(written.get(end), int) for end in ("min", "max"))
    usual = "q_uniform" if "q" in written else "int_uniform" if whole else "uniform"
    return _range(name or usual, written)


def looks_like_space(value: object) -> bool:
    if not isinstance(value, dict) or not value.keys() <= set(KEYS):
        return False
    return bool(value.keys() & {"value", "values", "distribution"}) or value.keys() >= {"min", "max"}


def _only(written: Values, *allowed: str) -> None:
    if extra := [key for key in written if key not in (*allowed, "distribution")]:
        raise ValueError(f"{extra[0]} does not go with {' and '.join(allowed)}.")


def _choice(values: Any, weights: Any) -> Choice:
    if not isinstance(values, list) or not values:
        raise ValueError("values must be a list of at least one value, like [1, 2, 3].")
    if weights is None:
        return Choice(tuple(values))
    numbers = isinstance(weights, list) and all(is_number(weight) and weight >= 0 for weight in weights)
    if not numbers or len(weights) != len(values) or not math.isclose(sum(weights), 1, abs_tol=1e-3):
        raise ValueError("probabilities must be one number for each value, adding up to 1.")
    return Choice(tuple(values), tuple(weight / sum(weights) for weight in weights))


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300


def _range(name: str, written: Values) -> Range:
    if name.startswith(("constant", "categorical")):
        raise ValueError(f"{name} needs {'value' if name == 'constant' else 'values'}.")
    base, rounded = name.removeprefix("q_"), name.startswith("q_")
    parameters, build = _DISTRIBUTIONS[base]
    _only(written, *parameters, *(["q"] if rounded else []))
    given = {"mu": 0, "sigma": 1, "a": 1, "b": 1, "q": 1, **written}
    first, second, q = given.get(parameters[0]), given.get(parameters[1]), given["q"]
    if not (is_number(first) and is_number(second) and is_number(q)):
        raise ValueError(f"{name} needs the numbers {' and '.join(parameters)}. For a list, use values: [...].")
    assert first is not None and second is not None
    if base == "beta" and min(first, second) <= 0:
        raise ValueError("beta needs a and b above 0.")
    if q <= 0 or (second < first if "min" in parameters else second <= 0):
        raise ValueError("min must not be above max, and q and sigma must be above 0.")
    if base.endswith("_values") and first <= 0:
        raise ValueError(f"{name} needs a min above 0.")
    if base == "log_uniform" and (0 < first < second < 1 or second > 700):
        raise ValueError(f"{name} takes exponents of e, not the bounds themselves. Use {name}_values.")
    if base == "int_uniform" and (first % 1 or second % 1):
        raise ValueError("int_uniform needs whole numbers.")

    quantile = build(first, second)
    if not rounded:
        count = int(second - first + 1) if base == "int_uniform" else 0
        return Range(lambda u: _tidy(quantile(u)), count if 0 < count <= MAX_GRID_AXIS else None)
    count = round(second / q) - round(first / q) + 1 if base == "uniform" else 0
    on_ends = base == "uniform" and all(math.isclose(end / q, round(end / q)) for end in (first, second))
    return Range(lambda u: _tidy(q * round(quantile(u) / q)), count if on_ends and count <= MAX_GRID_AXIS else None)


def _tidy(value: float) -> float:
    return value if isinstance(value, int) else float(f"{value:.6g}")
