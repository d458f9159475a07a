"""Makes a script's score from its epochs."""

import statistics

from sweeps.trainers.reports import Alert, Scored, ScoreRule
from sweeps.trainers.scripts.channel import NO_BACKWARD_YET
from sweeps.trainers.scripts.curve import Curve
from sweeps.trainers.scripts.weights import SavedWeights


def choose_rule(curve: Curve, requested: ScoreRule | None, declared: str | None) -> ScoreRule | None:
    """Return the spec's rule, or else the script's. `declared` is the `summary` of W&B's `define_metric`."""
    if requested or curve.assigned:
        return requested or "assigned"
    best, worst = ("max", "min") if curve.metric.goal == "maximize" else ("min", "max")
    rules: dict[str, ScoreRule] = {"best": "best", best: "best", "last": "last", "mean": "mean", worst: "worst"}
    return next((rule for name, rule in rules.items() if name in (declared or "").lower()), None)


def score_trial(curve: Curve, rule: ScoreRule | None, weights: SavedWeights, was_killed: bool) -> list[Scored | Alert]:
    """Return the score, after a warning if the saved weights are not of the epoch that has it."""
    scores = [epoch.score for epoch in curve.epochs]
    costs = list(map(curve.metric.as_cost, scores))
    # The weights from after the last score of a script that was killed may be those that diverged.
    files = weights.exact or ({} if was_killed else weights.later)
    rule = rule or ("saved" if files else "best")
    index = len(scores) - 1
    if rule in ("best", "saved"):
        index = min(sorted(files) if rule == "saved" else range(len(costs)), key=costs.__getitem__)
    elif rule == "worst":
        index = costs.index(max(costs))
    score = statistics.fmean(scores) if rule == "mean" else scores[index]
    if rule == "assigned" and curve.assigned:
        score = curve.assigned.score
        index = scores.index(score) if score in scores else index
    is_of_one_epoch = score == scores[index]
    has_backward = curve.epochs[-1].moment.backward_time > NO_BACKWARD_YET
    file = files.get(index) if is_of_one_epoch else None
    scored = Scored(index + 1, score, rule, bool(files), was_killed, has_backward, file)
    if not files or not is_of_one_epoch or index in weights.exact:
        return [scored]
    if index in files:
        message = f"{files[index]} was saved after more training than epoch {index + 1} had, so it may score otherwise."
    else:
        message = f"Its score is of epoch {index + 1}, but {files[max(files)]} is of epoch {max(files) + 1}."
    return [Alert("weights_not_scored", f"{message} Save the weights when they are scored."), scored]
