"""The commands that read a sweep."""

import json
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import sweeps
from sweeps.cli import options
from sweeps.errors import ForecastWarning, InputError

if TYPE_CHECKING:
    import pandas as pd

TrialId = Annotated[
    str | None, Option(metavar="ID", help="This trial as it was scored, in place of the final forecast.")
]
Model = Annotated[str | None, Option(metavar="NAME", help="The best trial of this model block.")]
Out = Annotated[Path | None, Option(metavar="FILE", help="The CSV to write. Default: standard output.")]


def status(
    directory: options.Directory,
    as_json: options.Json = False,
    everything: Annotated[bool, Option("--all", help="List every trial.")] = False,
) -> None:
    """Show the leaderboard, during the sweep or after it."""
    from sweeps.views.console import make_console
    from sweeps.views.leaderboard import print_summary
    from sweeps.views.status import status_json

    folder, state, kind = options.opened(directory)
    subject = kind.subject(folder, state)
    if as_json:
        print(json.dumps(status_json(folder, state, subject), indent=1, allow_nan=False))
    else:
        print_summary(make_console(), folder, state, subject, everything)


def report(directory: options.Directory) -> None:
    """Write DIR/report.html."""
    print(sweeps.open_sweep(directory).report())


def predict(
    directory: options.Directory,
    data: Annotated[Path | None, Option(metavar="FILE", help="The history. Default: the sweep's own table.")] = None,
    out: Out = None,
    trial: TrialId = None,
    model: Model = None,
    samples: Annotated[int, Option(metavar="N", help="Add this many sampled paths, a column each.")] = 0,
    quantiles: Annotated[
        list[str] | None, Option(metavar="LEVELS", help="Add these quantiles, such as 0.1,0.5,0.975.")
    ] = None,
) -> None:
    """Forecast past the end of a table with the final forecast."""
    sweep = sweeps.open_sweep(directory)
    levels = ",".join(quantiles or [])
    _write_forecasts(
        directory, data, out, lambda: sweep.predict(data, trial=trial, model=model, samples=samples, quantiles=levels)
    )


def backtest(
    directory: options.Directory,
    data: Annotated[Path | None, Option(metavar="FILE", help="The table. Default: the sweep's own.")] = None,
    start: Annotated[
        str | None,
        Option("--from", metavar="TIME", help="The first time to forecast. Default: the first after validation."),
    ] = None,
    stride: Annotated[int | None, Option(metavar="N", help="Rows between cut-offs. Default: the horizon.")] = None,
    trial: TrialId = None,
    model: Model = None,
    out: Out = None,
) -> None:
    """Forecast from many cut-offs, and compare with what happened.

    With --stride 1 on the sweep's own table, its scores are the test scores of `status`.
    """
    from sweeps.forecasting.views.backtest import print_scores
    from sweeps.views.console import make_console

    sweep = sweeps.open_sweep(directory)
    frame = _write_forecasts(
        directory, data, out, lambda: sweep.backtest(data, start=start, stride=stride, trial=trial, model=model)
    )
    print_scores(make_console(stderr=not out), frame, options.opened(directory)[1])


def _own_table(directory: Path) -> Path | None:
    from sweeps.forecasting.stored import StoredData

    folder, _, kind = options.opened(directory)
    return directory / StoredData.of(folder).path if kind.name == "forecasting" else None


def _write_forecasts(
    directory: Path, data: Path | None, out: Path | None, make: Callable[[], "pd.DataFrame"]
) -> "pd.DataFrame":
    from sweeps.forecasting.predict.output import to_csv
    from sweeps.record.folder import write_whole
    from sweeps.views.wording import printable

    if out:
        options.check_writable(out, [data, _own_table(directory)])
    with warnings.catch_warnings(action="ignore", category=ForecastWarning):  # they are among the notes
        frame = make()
    for note in frame.attrs["notes"]:
        print(printable(f"warning: {note}" if note in frame.attrs["warnings"] else note), file=sys.stderr)
    if out:
        write_whole(out, to_csv(frame).encode())
        source = f"trial {frame.attrs['trial']}" if frame.attrs["trial"] else "the final forecast"
        print(f"Wrote {len(frame):,} rows to {out}, from {source}.")
    else:
        sys.stdout.write(to_csv(frame))
    return frame


def export(
    directory: options.Directory,
    onnx: Annotated[Path | None, Option(metavar="FILE", help="Write the best LSTM to this ONNX file.")] = None,
    mlflow: Annotated[bool, Option("--mlflow", help="With --onnx, write the MLflow model too.")] = False,
    trial: Annotated[str | None, Option(metavar="ID", help="For ONNX: this trial, in place of the best.")] = None,
    series: Annotated[str | None, Option(metavar="ID", help="For ONNX: the series whose scale to build in.")] = None,
) -> None:
    """Write the final forecast's MLflow model again, or the best LSTM as ONNX.

    An export carries the code that wrote it, so write it again after an upgrade.
    """
    if not onnx and (trial or series):
        raise InputError("--trial and --series choose what --onnx FILE writes. The MLflow model is the final forecast.")
    sweep = sweeps.open_sweep(directory)
    if onnx:
        options.check_writable(onnx, [_own_table(directory)])
        print(f"Wrote {sweep.export_onnx(onnx, trial=trial, series=series)}. Its metadata names its columns.")
    if mlflow or not onnx:
        print(f"Wrote {sweep.export_mlflow()}, and its copy in MLflow if there is one.")


def ui(
    directory: options.Directory,
    port: Annotated[int, Option(min=1, max=65535, help="The port to listen on.")] = 5000,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
) -> None:
    """Open the MLflow UI on the sweep."""
    from sweeps.tracking.ui import serve

    serve(options.opened(directory)[0], host, port, lambda line: print(line, flush=True))
