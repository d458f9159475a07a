"""An LSTM as one ONNX graph, from the data's own units to the same."""

import io
import json
import math
import warnings
from dataclasses import replace
from typing import override

import torch
from torch import Tensor, nn

from sweeps.errors import InputError, nearest
from sweeps.forecasting.data.encoding import Column, Encoding
from sweeps.forecasting.predict.trained import TrainedModel
from sweeps.models.forecaster import Inputs
from sweeps.models.forecasts import Issued
from sweeps.models.noise import Noise

_Layout = list[tuple[str, float, float]]  # each column's name, mean and deviation


def _layout(columns: list[Column], series: str) -> _Layout:
    layout: _Layout = []
    for column in columns:
        if column.categories is None:
            mean, deviation = column.scale([series])[0].tolist()
            layout.append((column.name, mean, deviation))
        else:
            layout += [(f"{column.name}={category}", 0.0, 1.0) for category in column.categories]
    return layout + [(f"{column.name} is missing", 0.0, 1.0) for column in columns if column.flagged]


def _scale(layout: _Layout) -> tuple[Tensor, Tensor]:
    return torch.tensor([mean for _, mean, _ in layout]), torch.tensor([deviation for *_, deviation in layout])


class _Graph(nn.Module):
    def __init__(self, trained: TrainedModel, series: str) -> None:
        super().__init__()
        self.model = trained.module()
        self.encoding: Encoding = trained.encoding
        self.masked = trained.config().settings.get("mask", False)
        encoding, shape = self.encoding, self.encoding.shape
        gap = [] if encoding.frequency.even else [("gap", 0.0, encoding.frequency.step)]
        future = _layout(encoding.ahead, series) + gap
        self.layouts = {"past": _layout(encoding.inputs, series) + future, "future": future}
        self.targets = _layout(encoding.targets, series)[: shape.targets]
        self.examples = {"past": torch.ones(1, shape.lookback, len(self.layouts["past"]))}
        if future:
            self.examples["future"] = torch.ones(1, shape.horizon, len(future))
        if encoding.cycles:
            self.examples["times"] = torch.zeros(1, shape.lookback + encoding.horizon, dtype=torch.int64)

    @override
    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        given, shape = dict(zip(self.examples, tensors, strict=True)), self.encoding.shape
        past = self._encode(given, "past", slice(shape.lookback))
        future = self._encode(given, "future", slice(-shape.horizon, None)) if shape.future else past
        mean, deviation = _scale(self.targets)
        mask = None
        if self.masked:
            absent = past[..., :1].isnan()
            past, mask = torch.where(absent, 0.0, past), (~absent).float()
        predicted = self.model(Inputs(past, future, None, mask, -mean / deviation), Noise(0, 1))
        parts = [part * deviation + mean for part in Issued.of(predicted, self.encoding.median, None).with_interval()]
        floored = torch.tensor([column.non_negative for column in self.encoding.targets])
        if floored.any():
            if shape.autoregressive and not self.encoding.always_non_negative:
                floored = floored & ((given["past"][..., : shape.targets] < 0).float().sum(1, keepdim=True) == 0)
            parts = [torch.where(floored, part.clamp(min=0), part) for part in parts]
        return tuple(parts)

    def _encode(self, given: dict[str, Tensor], name: str, steps: slice) -> Tensor:
        """In the order of `Encoding`: the columns, the gap, the calendar."""
        columns = []
        if name in given:
            mean, deviation = _scale(self.layouts[name])
            columns = [(given[name] - mean) / deviation]
            if not self.encoding.frequency.even:
                columns = [columns[0][..., :-1], torch.log2(1 + columns[0][..., -1:]) - 1]
        for period in self.encoding.cycles:
            angle = (given["times"][:, steps, None] % round(period)).float() * (2 * math.pi / period)
            columns += [angle.sin(), angle.cos()]
        return torch.cat(columns, dim=-1)


def export_onnx(trained: TrainedModel, series: str | None = None) -> bytes:
    try:
        import onnx
    except ImportError:
        raise InputError(
            "Exporting needs the onnx extra. In the project's folder, run: pip install '.[onnx]'"
        ) from None
    if trained.config().family != "lstm":
        raise InputError(f"Only an LSTM can be exported to ONNX, and trial {trained.description.trial} is not one.")
    encoding = trained.encoding
    if encoding.every_scale and trained.config().settings["scale_windows"] and series is None:
        # It scales each window itself, so the targets need no scale of their series.
        plain = {column.name: replace(column, pooled=(0.0, 1.0), by_series=None) for column in encoding.targets}
        encoding = encoding.with_targets(plain)
        trained = replace(trained, description=replace(trained.description, encoding=encoding))
    scaled = [name for column in encoding.columns for name in column.by_series or {}]
    if scaled and series not in scaled:
        raise InputError(f"Each series has its own scale, so name one with --series. {nearest(series or '', scaled)}")

    graph, buffer = _Graph(trained, series or "").eval(), io.BytesIO()
    outputs = ["forecast", "q05", "q95"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # The tracing exporter writes ONNX's own LSTM operator, which embedded runtimes have kernels for.
        torch.onnx.export(
            graph,
            tuple(graph.examples.values()),
            buffer,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=17,
            input_names=list(graph.examples),
            output_names=outputs,
            dynamic_axes={name: {0: "batch"} for name in [*graph.examples, *outputs]},
        )
    model = onnx.load_from_string(buffer.getvalue())
    layouts = graph.layouts | {"targets": graph.targets}
    onnx.helper.set_model_props(
        model, {key: json.dumps([name for name, *_ in layout]) for key, layout in layouts.items()}
    )
    return model.SerializeToString()
