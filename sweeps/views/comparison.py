"""The answer in words: who won, and whether the lead is more than the luck of a seed."""

import math
import warnings
from dataclasses import dataclass

from sweeps.record.state import State
from sweeps.record.trial import Spread, Trial
from sweeps.trainers.settings import Metric
from sweeps.views.subject import Subject
from sweeps.views.wording import counted, number

LEVEL = 0.05


def seeds_p_value(first: Trial, second: Trial) -> float | None:
    """A two-sided t-test of equal means: in pairs if the two share their seeds, else Welch's. None without two each."""
    ours, theirs = first.by_seed(), second.by_seed()
    if first.created.seed == second.created.seed:
        gaps = [ours[seed] - theirs[seed] for seed in ours.keys() & theirs.keys()]
        samples = [gaps] if len(gaps) > 1 else []
    else:
        samples = [list(ours.values()), list(theirs.values())] if min(len(ours), len(theirs)) > 1 else []
    if not samples:
        return None
    from scipy import stats

    with warnings.catch_warnings(action="ignore"):  # of scores that do not vary
        test = stats.ttest_1samp(*samples, 0) if len(samples) == 1 else stats.ttest_ind(*samples, equal_var=False)
    return 1.0 if math.isnan(test.pvalue) else float(test.pvalue)


def lead(ours: float, theirs: float, metric: Metric) -> str:
    """Like "2.5% better than"."""
    gain = metric.as_cost(theirs) - metric.as_cost(ours)
    word = "better" if gain > 0 else "worse"
    if not ours * theirs > 0:  # a share of a score near zero would say nothing
        return f"{number(abs(gain))} {word} than" if gain else "level with"
    return f"{abs(gain / theirs):.1%} {word} than" if abs(gain / theirs) >= 5e-4 else "level with"


def significance(p: float, noise: str) -> str:
    return f"{'more than' if p < LEVEL else 'within'} {noise}, {'p < 0.001' if p < 0.001 else f'p = {p:.2g}'}"


def spread_text(spread: Spread) -> str:
    return number(spread.mean) + ("" if spread.deviation is None else f" ± {spread.deviation:.2g}")


@dataclass(frozen=True)
class Answer:
    winner: Trial
    headline: str
    details: list[str]


def answer(state: State, subject: Subject) -> Answer | None:
    """None until a trial is ranked."""
    ranking, metric = state.ranking(), state.sweep.ranking
    if not ranking:
        return None
    winner, doubted = ranking[0], {block for block, best in state.winners().items() if best.doubted}
    lacking_ids = state.get_trials_lacking_weights()
    outranked = [trial for trial in ranking if trial.id in lacking_ids and trial.cost < winner.cost]
    ranking = [trial for trial in ranking if trial.block not in doubted and trial.id not in lacking_ids] or ranking
    headline, details = _headline(winner, metric, subject)
    details += subject.comparisons
    if winner.paused:
        details.append(f"It is paused after {counted(len(winner.epochs), 'epoch')}, and may yet improve.")
    demoted = [trial for trial in ranking if trial.seeds_lost > winner.seeds_lost]
    others = [trial for trial in ranking[1:] if trial.seeds_lost <= winner.seeds_lost]
    rivals = {f"the runner-up, {trial.id}": trial for trial in others[:1]}
    if (other := next((trial for trial in others if trial.block != winner.block), None)) and other is not others[0]:
        rivals[f"the best {other.block}, {other.id}"] = other
    judged = [_against(name, winner, rival, metric) for name, rival in rivals.items()]
    details += [f"{'On validation it' if subject.validated else 'It'} {sentence}" for sentence, _ in judged]
    if not all(by_seeds for _, by_seeds in judged):
        details.append(_of_chance(winner))
    details += [
        f"Trial {trial.id} ranks lower whatever its mean ({spread_text(trial.spread_until(math.inf))}), since "
        f"{trial.seeds_lost} of its {1 + len(trial.repeats)} seeds diverged."
        for trial in demoted[:3]
    ]
    details += [
        f"Trial {trial.id} reached {number(trial.score)}, but ranks lower since it left no weights with that score."
        for trial in outranked[:3]
    ]
    return Answer(winner, headline, details)


def _headline(winner: Trial, metric: Metric, subject: Subject) -> tuple[str, list[str]]:
    """With the one score that made it the best, and then any others that it has."""
    best = f"Best: trial {winner.id} ({winner.block}), with"
    test = metric.of(winner.test.scores) if winner.test else None
    if (spread := winner.spread) and len(spread.scores) > 1:
        tested = "" if test is None else f" and {number(test)} on the test split"
        return f"{best} a mean validation {subject.metric} of {spread_text(spread)} over {len(spread.scores)} seeds.", [
            "Trials with further seeds are ranked by their mean.",
            f"The weights are its first seed's, which scored {number(winner.score)} on validation{tested}.",
        ]
    if not subject.validated:
        return f"{best} {metric.name} at {number(winner.score)}.", []
    split, score = ("validation", winner.score) if test is None else ("test", test)
    return f"{best} a {split} {subject.metric} of {number(score)}.", []


def _of_chance(winner: Trial) -> str:
    if len(winner.by_seed()) > 1:
        return "That trial has no further seeds, so the lead may be chance. Raise search.keep to give it some."
    advice = "" if winner.shortlisted or winner.from_scratch else " Set search.repeats to compare across seeds."
    return f"With one seed, the sweep cannot tell such a lead from chance.{advice}"


def unfinished_leader(state: State) -> Trial | None:
    """The open trial with the best score so far, if no completed one has a better."""
    leader = min(
        (trial for trial in state.open.values() if trial.best and not trial.paused),
        key=lambda trial: trial.cost,
        default=None,
    )
    return leader if leader and all(leader.cost < trial.cost for trial in state.ranking()) else None


def ahead(state: State, subject: Subject) -> str | None:
    if not (leader := unfinished_leader(state)):
        return None
    winner = next((f" of the winner's {number(trial.score)}" for trial in state.ranking()), "")
    return (
        f"Trial {leader.id} ({leader.block}) is unfinished, but its validation {subject.metric} of "
        f"{number(leader.score)} after {counted(len(leader.epochs), 'epoch')} is ahead{winner}."
    )


def _against(name: str, winner: Trial, rival: Trial, metric: Metric) -> tuple[str, bool]:
    """And whether there were the seeds for a test."""
    if (p := seeds_p_value(winner, rival)) is None:
        first = " on the first seed" if len(winner.by_seed()) > 1 else ""
        return f"is {lead(winner.score, rival.score, metric)} {name} ({number(rival.score)}){first}.", False
    ours, theirs = winner.by_seed(), rival.by_seed()
    if winner.created.seed == rival.created.seed:  # a seed that one of them lacks may be a lucky one
        ours, theirs = ({seed: one[seed] for seed in ours.keys() & theirs.keys()} for one in (ours, theirs))
    own, other = Spread.of(list(ours.values())), Spread.of(list(theirs.values()))
    sentence = f"is {lead(own.mean, other.mean, metric)} {name} ({spread_text(other)})"
    return f"{sentence}: {significance(p, 'noise across seeds')}.", True
