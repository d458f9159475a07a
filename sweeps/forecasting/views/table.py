"""What `inspect` says of a table."""

from typing import Any

import numpy as np
from rich.console import Console

from sweeps.forecasting.tables.table import Table
from sweeps.forecasting.tables.times import show_time
from sweeps.views.console import plain_table, print_pairs
from sweeps.views.wording import counted, number, printable


def summarise(table: Table) -> dict[str, Any]:
    steps = table.frequency.gaps(table.times)[table.same_series].round()
    absent = steps[steps > 1] - 1 if table.frequency.even else np.zeros(0)
    numeric = {name: table.columns[name][~np.isnan(table.columns[name])] for name in table.numeric}
    rows, ends = len(table.times), table.times[table.lengths[:1] - 1]
    return {
        "format": 1,
        "rows": rows,
        "series": len(table.ids),
        "first": show_time(table.times.min()),
        "last": show_time(table.times.max()),
        "next": [show_time(time) for time in table.frequency.after(ends.repeat(3), np.arange(1, 4))],
        "time": table.reading.time,
        "id": table.reading.id,
        "utc": table.utc,
        "frequency": str(table.frequency),
        "gaps": {"count": len(absent), "steps": int(absent.sum())},
        "columns": {
            name: {"count": len(values), "mean": _mean(values), "missing": rows - len(values)}
            for name, values in numeric.items()
        },
        "text_columns": {
            name: {"categories": len(set(values) - {""}), "missing": int((values == "").sum())}
            for name, values in table.columns.items()
            if name not in numeric
        },
        "notes": [*table.notes, *table.problems.values(), *table.doubts.values()],
    }


def _mean(values: np.ndarray) -> float | None:
    return float((values / len(values)).sum()) if len(values) else None


def print_table(console: Console, name: str, summary: dict[str, Any]) -> None:
    gaps, span = summary["gaps"], f"from {summary['first']} to {summary['last']}{' UTC' * summary['utc']}"
    by = " + ".join(summary["id"]) if isinstance(summary["id"], list) else summary["id"]
    following = ", ".join(map(str, summary["next"])) + (" UTC" if summary["utc"] else "")
    print_pairs(
        console,
        {
            "table": f"{name}, {counted(summary['rows'], 'row')}",
            "time": f"{' + '.join(summary['time']) or 'row number'}, {span}",
            "frequency": summary["frequency"],
            "next": following + (", in the first series" if summary["series"] > 1 else ""),
            "gaps": f"{gaps['count']:,}, of {counted(gaps['steps'], 'step')} in all, read as missing values"
            if gaps["count"]
            else "none",
            "series": f"{summary['series']:,}" + (f", by {by}" if by else ""),
        },
    )
    table = plain_table("column", ">missing", ">mean", "kind")
    for column, facts in summary["columns"].items():
        table.add_row(printable(column), f"{facts['missing']:,}", number(facts["mean"]), "number")
    for column, facts in summary["text_columns"].items():
        table.add_row(printable(column), f"{facts['missing']:,}", "", f"text, {counted(facts['categories'], 'value')}")
    console.print("", table, sep="")
    for note in summary["notes"]:
        console.print(printable(note), style="yellow", soft_wrap=True)
