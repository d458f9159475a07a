"""The final forecast: in words, in `status --json` and in MLflow."""

from typing import Any

from sweeps.forecasting.results import ERRORS, FinalForecast, Member, by_target, is_refitted, whole_final
from sweeps.forecasting.views.baselines import against, strongest
from sweeps.record.folder import Folder
from sweeps.record.state import State
from sweeps.views.subject import Served
from sweeps.views.wording import number, one_line

MAX_TARGETS = 3
MAX_TRACKED_TARGETS = 50  # that get metrics of their own. The table of errors has all.


def member_name(member: Member, state: State) -> str:
    if member.trial:
        return f"trial {member.trial} ({state.trials[member.trial].block})"
    baseline = state.sweep.baselines.get(member.name)
    return f"the baseline {baseline.label if baseline else member.name}"


def final_lines(state: State) -> tuple[list[str], bool]:
    """Where it is more than the best trial, and whether a baseline did better."""
    final, metric = whole_final(state), state.sweep.ranking
    if not final or not final.test or final.as_scored:
        return [], False
    test, name = final.test, metric.name.upper()
    members = ", ".join(f"{member.weight:.0%} {member_name(member, state)}" for member in final.members)
    best = strongest(state, "test")
    own = [
        f"{number(errors['mae'])} in {target}" + (f" (bias {errors['bias']:+.3g})" if "bias" in errors else "")
        for target, errors in by_target(state.sweep, test).items()
    ]
    lines = [f"Final forecast: a test {name} of {number(metric.of(test.scores))}."]
    if lost := metric.of(test.scores) > metric.of(best.test.scores):
        lines.append("It did not beat the baselines.")
    lines += [against(best.label, test, best.test, metric), f"It is {members}."]
    if not any(member.trial for member in final.members):
        lines.append("It is made of baselines alone: on validation, no trained model added anything to them.")
    lines += [
        one_line(
            f"Its 90% intervals held {test.scores['coverage90']:.0%} of the test values. Its mean absolute error is "
            f"{', '.join(own[:MAX_TARGETS])}{', ...' if len(own) > MAX_TARGETS else '.'}",
            400,
        ),
    ]
    if is_refitted(final, state):
        lines.append("After those scores it was trained again on all rows, and that is what predict serves.")
    return lines, lost


def final_json(folder: Folder, state: State, final: FinalForecast) -> dict[str, Any]:
    return {
        "members": [{"weight": one.weight, "trial" if one.trial else "baseline": one.name} for one in final.members],
        "refit": is_refitted(final, state),
        "val": final.val and final.val.scores,
        "test": final.test and final.test.scores,
        "own_units": final.test and by_target(state.sweep, final.test),
        "errors_by_series": str(folder.root / ERRORS),
        "warnings": final.warnings,
        "notes": final.notes,
    }


def served(folder: Folder, state: State, final: FinalForecast) -> Served:
    assert final.val and final.test
    targets = list(by_target(state.sweep, final.test).items())[:MAX_TRACKED_TARGETS]
    scores: dict[str, Any] = {f"own_units/{target}": errors for target, errors in targets}
    tags = {
        "final.members": ", ".join(f"{member.name} {member.weight:.2f}" for member in final.members),
        "final.refit": str(is_refitted(final, state)),
        "final.warnings": " ".join(final.warnings) or "none",
    }
    members = {} if final.as_scored else {member.name: member.weight for member in final.members}
    return Served({"val": final.val.scores, "test": final.test.scores, **scores}, tags, [folder.root / ERRORS], members)
