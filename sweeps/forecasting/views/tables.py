"""The report's tables of forecasts."""

from pathlib import Path

import pandas as pd

from sweeps.forecasting.results import FinalForecast, by_target
from sweeps.forecasting.views.final import member_name
from sweeps.record.state import State
from sweeps.report.tables import Rows, filled
from sweeps.trainers.reports import Evaluation
from sweeps.views.wording import number

MAX_SERIES = 500
_OWN_UNITS = {"mae": "MAE", "rmse": "RMSE", "bias": "bias"}


def scores(state: State, blend: FinalForecast | None) -> tuple[Rows, Rows]:
    """The metric on both splits, and the other scores on the test split."""
    scored = {"final forecast": (blend.val, blend.test)} if blend else {}
    scored |= {f"{t.id} {t.block}": (t.best.val, t.test) for t in state.winners().values() if t.best}
    scored |= {f"{one.label} (baseline)": (one.val, one.test) for one in state.sweep.distinct_baselines}
    metric = state.sweep.metric

    def cell(split: str, evaluation: Evaluation | None, name: str) -> dict[str, str]:
        score = evaluation.scores.get(name) if evaluation else None
        if name == "coverage90":
            return {f">{split} 90% coverage": _share(score)}
        return {f">{split} {name.upper()}": number(score)}

    main = [
        {"model": name} | cell("val", val, metric) | cell("test", test, metric) for name, (val, test) in scored.items()
    ]
    names = [name for name in ("mse", "mae", "mase", "crps", "coverage90") if name != metric]
    others = [
        {"model": label} | {header: text for name in names for header, text in cell("test", test, name).items()}
        for label, (_, test) in scored.items()
        if test
    ]
    return filled(main), filled(others)


def targets(state: State, test: Evaluation) -> Rows:
    return filled(
        [
            {"target": target} | {f">test {label}": number(errors.get(name)) for name, label in _OWN_UNITS.items()}
            for target, errors in by_target(state.sweep, test).items()
        ]
    )


def members(state: State, blend: FinalForecast) -> Rows:
    return [
        {
            "member": member_name(member, state),
            ">weight": _share(member.weight),
            ">error alone": _change(member.alone),
            ">error without it": _change(member.without),
        }
        for member in blend.members
    ]


def series(file: Path, several_targets: bool) -> Rows:
    """The worst first."""
    errors = pd.read_csv(file, dtype="str", keep_default_na=False)
    figures = errors.loc[:, "values":].apply(pd.to_numeric, errors="coerce")
    names = errors.loc[:, :"split"].apply(lambda column: column.str.replace(r"^'(?=[-=+@])", "", regex=True))
    table = figures.assign(
        series=names.iloc[:, :-2].agg(" / ".join, axis=1), target=names["target"], split=names["split"]
    )
    return filled(
        [
            {"series": row["series"], "target": row["target"] if several_targets else ""}
            | {f">{label}": number(row.get(name)) for name, label in ({"mase": "MASE"} | _OWN_UNITS).items()}
            | {">90% coverage": _share(row["coverage90"]), ">scored on": row["split"]}
            for row in table.sort_values(["mase", "mae"], ascending=False).head(MAX_SERIES).to_dict("records")
        ]
    )


def _share(value: float | None) -> str:
    return "-" if value is None or pd.isna(value) else f"{value:.0%}"


def _change(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio - 1:+.1%}"
