"""The charts that every sweep's report has."""

from collections.abc import Sequence
from functools import partial

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import LogLocator, MaxNLocator

from sweeps.record.events import Baseline
from sweeps.record.state import State
from sweeps.record.trial import Trial
from sweeps.report.drawing import Chart, shortened
from sweeps.trainers.settings import Metric
from sweeps.views.wording import listed, number

PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # Okabe and Ito's, for any eyes
GREY = "#777777"
MAX_CHARTS, MAX_LAYERS, MAX_POINTS = 12, 10, 600
_KINDS = {
    "replay": "#f0e442",
    "experiment": "#000000",
    "isolate": "#882255",
    "continue": "#999933",
    "repeat": "#88ccee",
    "refit": "#5e3c99",
    "test": "#bbbbbb",
}


def colour(state: State, block: str) -> str:
    return PALETTE[list(state.sweep.blocks).index(block) % len(PALETTE)]


def learning_curves(state: State, blocks: dict[str, list[Trial]], label: str, baseline: Baseline | None) -> list[Chart]:
    metric, winners = state.sweep.ranking, state.winners()
    costs = [metric.cost(epoch.val.scores) for trials in blocks.values() for trial in trials for epoch in trial.epochs]
    if not costs:
        return []
    best, usual = min(costs), float(np.quantile(costs, 0.9, method="lower"))
    shown = [best, max(cost for cost in costs if cost <= best + 3 * (usual - best))]  # a wild trial may leave the chart
    low, *_, high = sorted(map(metric.as_cost, shown + ([metric.cost(baseline.val.scores)] if baseline else [])))
    margin = 0.08 * (high - low) or 0.1

    def draw(block: str, axes: Axes) -> None:
        curves = {t.id: [(epoch.epoch, metric.of(epoch.val.scores)) for epoch in t.epochs] for t in blocks[block]}
        tint = colour(state, block)
        axes.add_collection(LineCollection(list(curves.values()), color=tint, alpha=0.3, linewidth=1))
        axes.plot(*zip(*(curve[-1] for curve in curves.values()), strict=True), ".", color=tint, alpha=0.4)
        if winner := winners.get(block):
            axes.plot(*zip(*curves[winner.id], strict=True), color=tint, linewidth=2.5, label=f"trial {winner.id}")
        if baseline:
            axes.axhline(metric.of(baseline.val.scores), color=GREY, linestyle="--", label=baseline.label)
        axes.set(xlabel="epoch", ylabel=f"validation {shortened(label, 16)}", ylim=(low - margin, high + margin))
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))

    def left_out(block: str) -> str:
        off = [trial for trial in blocks[block] if not low - margin <= trial.score <= high + margin]
        unscored = [trial for trial in state.trials.values() if trial.block == block and not trial.best]
        notes = (
            [f"{listed(off)}: off the chart, at {number(min(off, key=lambda t: t.cost).score)} or worse."]
            if off
            else []
        )
        return " ".join([*notes, *([f"{listed(unscored)}: no finished epoch."] if unscored else [])])

    drawn = [block for block, trials in blocks.items() if trials][:MAX_CHARTS]
    return [Chart(block, partial(draw, block), note=left_out(block)) for block in drawn]


def fronts(state: State, front: list[Trial]) -> list[Chart]:
    """The metric against each other objective."""

    def draw(objective: Metric, axes: Axes) -> None:
        others = [trial for trial in state.ranking() if not any(trial is one for one in front)]
        for trials, tint, label in ((others, GREY, "beaten"), (front, PALETTE[0], "on the front")):
            if trials:
                axes.plot(
                    [t.value_of(objective) for t in trials], [t.score for t in trials], "o", color=tint, label=label
                )
        for trial in front[:MAX_CHARTS]:
            axes.annotate(
                trial.id, (trial.value_of(objective), trial.score), (4, 4), textcoords="offset points", size=8
            )
        axes.set(xlabel=shortened(objective.name, 24), ylabel=shortened(state.sweep.metric, 16))
        axes.margins(0.12)
        axes.xaxis.set_major_locator(MaxNLocator(5))

    return [Chart(f"Against {one.name}", partial(draw, one)) for one in state.sweep.others if front][:MAX_CHARTS]


def seeds(state: State, label: str) -> list[Chart]:
    spreads = [(trial, spread) for trial in state.ranking() if (spread := trial.spread) and len(spread.scores) > 1]

    def draw(axes: Axes) -> None:
        for row, (trial, spread) in enumerate(spreads):
            axes.plot(spread.scores, [row] * len(spread.scores), "o", color=colour(state, trial.block), alpha=0.6)
            axes.plot(spread.mean, row, "|", color="black", markersize=16, markeredgewidth=2)
        axes.set_yticks(range(len(spreads)), [f"{trial.id} {shortened(trial.block, 12)}" for trial, _ in spreads])
        axes.set(xlabel=f"validation {shortened(label, 24)}", ylim=(len(spreads) - 0.5, -0.5))
        axes.xaxis.set_major_locator(MaxNLocator(4))

    return [Chart("Each seed's score, and their mean", draw, 0.8 + 0.3 * len(spreads))] if spreads else []


def gradient_norms(trials: Sequence[Trial]) -> list[Chart]:
    def chart(trial: Trial) -> Chart:
        keys = list(dict.fromkeys(key for log in trial.logs for key in log.series if key.startswith("grad_norm/")))
        more = f", the first {MAX_LAYERS} of {len(keys) - 1} layers. MLflow has all." if keys[MAX_LAYERS + 1 :] else ""
        return Chart(f"Trial {trial.id} ({trial.block}){more}", partial(draw, trial, keys[: MAX_LAYERS + 1]))

    def draw(trial: Trial, keys: list[str], axes: Axes) -> None:
        axes.set_prop_cycle(color=matplotlib.color_sequences["tab10"])
        for key in keys:
            points = [(step, norm or np.nan) for log in trial.logs for step, norm in log.points(key)]
            steps, norms = zip(*points[:: -(-len(points) // MAX_POINTS)], strict=True)
            total, name = key == "grad_norm/total", f" {key.partition('/')[2]}"  # a leading _ would hide it
            axes.plot(steps, norms, "k" if total else "-", label=name, linewidth=1.4 if total else 0.9)
        axes.set(xlabel="step", yscale="log")
        low, high = axes.get_ylim()
        axes.yaxis.set_major_formatter("{x:g}")  # its own labels are mathtext, which is turned off
        axes.yaxis.set_minor_formatter("")
        if high < 100 * low:
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)) if high > 5 * low else MaxNLocator(5))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))

    return [chart(trial) for trial in trials if trial.last_logged][:MAX_CHARTS]


def importance(state: State, shares: dict[str, dict[str, float]]) -> list[Chart]:
    def draw(block: str, axes: Axes) -> None:
        found = shares[block]
        axes.barh(range(len(found)), list(found.values()), color=colour(state, block))
        axes.set_yticks(range(len(found)), [shortened(name, 20) for name in found])
        axes.set(xlabel="share of importance", ylim=(len(found) - 0.5, -0.5))

    height = 0.7 + 0.22 * max(map(len, shares.values()), default=0)
    return [Chart(block, partial(draw, block), height) for block, found in shares.items() if found][:MAX_CHARTS]


def timeline(state: State) -> list[Chart]:
    spans = [(row, trial, a) for row, trial in enumerate(state.trials.values(), start=1) for a in trial.attempts]
    height = min(5.0, 1.2 + 0.11 * len(state.trials))
    unit, size = ("minutes", 60) if state.now - state.created_at > 300 else ("seconds", 1)

    def place(moment: float | None) -> float:
        return ((moment or state.now) - state.created_at) / size

    def draw(axes: Axes) -> None:
        lines = [[(place(a.started), row), (place(a.ended), row)] for row, _, a in spans]
        tints = [_KINDS.get(a.plan.kind) or colour(state, trial.block) for _, trial, a in spans]
        axes.add_collection(LineCollection(lines, colors=tints, linewidth=min(7, 45 * height / len(state.trials))))
        kinds = {kind: tint for kind, tint in _KINDS.items() if tint in tints}
        for name, tint in [*zip(state.sweep.blocks, PALETTE, strict=False), *kinds.items()]:
            axes.plot([], [], color=tint, linewidth=6, label=f" {name}")
        if failures := [(place(a.ended), row) for row, _, a in spans if a.failure]:
            axes.plot(*zip(*failures, strict=True), "x", color="#c00000", label="error")
        axes.autoscale()
        axes.set(xlabel=unit, ylabel="trial", ylim=(len(state.trials) + 0.7, 0.3))
        axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))

    return [Chart("Each attempt, from the sweep's start", draw, height, wide=True)] if spans else []
