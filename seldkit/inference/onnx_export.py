"""Converting a model to an ONNX graph for audio of any length, and verifying it against PyTorch.

A model is accurate only near its training length, and the memory of attention is quadratic in the length. So the graph
loops over overlapping windows, and takes each frame from the window in which it is furthest from the edges.
Audio of up to one window passes through the model once, unchanged.
"""

import copy
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import torch
from onnx_ir.passes import common as passes
from onnxscript import ir, opset18, optimizer
from torch import Tensor, nn
from torch._higher_order_ops.scan import scan

from seldkit import __version__
from seldkit.constants import SAMPLE_RATE, SAMPLES_PER_FRAME
from seldkit.errors import SeldError
from seldkit.inference.backend import Backend, ModelInfo
from seldkit.inference.decoding import MIN_DISTANCE
from seldkit.inference.onnx_backend import INPUT_NAME, get_output_names, to_metadata
from seldkit.inference.windowing import get_window_hop
from seldkit.labels.detections import Detections
from seldkit.models.base import Model
from seldkit.models.encoder.slots import SlotTracker
from seldkit.models.features.stft import MatrixStft, Stft
from seldkit.spatial.coordinates import make_direction_grid
from seldkit.spatial.microphone import Microphone
from seldkit.util.types import Samples

OPSET, IR_VERSION = 18, 8  # those of onnxruntime 1.14. A runtime rejects any IR version newer than its own.
TOLERANCE = 0.02  # the maximum relative error of a detection
MAX_OUTLIER_FRACTION = 0.02  # of the detections, because rounding can change which of two beams is selected
CHANNEL_BLOCK = 8  # the fast convolutions of onnxruntime require fewer input channels than this, or a multiple of 4
BODY_PREFIX = "window_"  # the prefix of all names in the graph for one window

_LOOP_TEMPLATE = """
sliding_window (float[{channels}, samples] {input}) => ({outputs})
<int64 zero = {{0}}, int64 one = {{1}}, int64[1] first_axis = {{0}}, int64[1] time_axis = {{1}},
 int64 frame_samples = {{{frame_samples}}}, int64 max_window = {{{max_window}}}, int64 hop = {{{hop}}},
 int64 margin = {{{margin}}}>
{{
    shape = Shape({input})
    length = Gather(shape, one)
    frames = Div(length, frame_samples)
    window = Min(frames, max_window)
    last_start = Sub(frames, window)
    after_first = Add(last_start, hop)
    rounded_up = Sub(after_first, one)
    last = Div(rounded_up, hop)
    count = Add(last, one)
    skipped = Mul(last_start, frame_samples)
    span = Sub(length, skipped)

    {stacks} = Loop(count, "") <body = run_window (int64 index, bool go) => (bool go_on, {inner_outputs}) {{
        go_on = Identity(go)
        unclipped = Mul(index, hop)
        start = Min(unclipped, last_start)
        begin = Mul(start, frame_samples)
        end = Add(begin, span)
        begins = Unsqueeze(begin, first_axis)
        ends = Unsqueeze(end, first_axis)
        {inner}{input} = Slice({input}, begins, ends, time_axis)
    }}>

    frame = Range(zero, frames, one)
    past_margin = Sub(frame, margin)
    nearest = Div(past_margin, hop)
    selected = Clip(nearest, zero, last)
    selected_unclipped = Mul(selected, hop)
    selected_start = Min(selected_unclipped, last_start)
    offset = Sub(frame, selected_start)
    selected_indices = Unsqueeze(selected, time_axis)
    offsets = Unsqueeze(offset, time_axis)
    indices = Concat <axis = 1> (selected_indices, offsets)
    {gathers}
}}
"""


def to_onnx(model: Model, info: ModelInfo, source_name: object) -> bytes:
    """The content of the ONNX file for `model`, which is on the CPU."""
    example = torch.zeros(info.format.microphone.channel_count, max(info.window_frames, 10) * SAMPLES_PER_FRAME + 1)
    with _silence_exporter(source_name):
        program = torch.onnx.export(
            _SingleWindowModel(model).eval(),
            (example,),
            input_names=[INPUT_NAME],
            output_names=get_output_names(info),
            dynamic_shapes=[{1: torch.export.Dim.DYNAMIC}],
            opset_version=OPSET,
            custom_translation_table={torch.ops.aten.exp2.default: _translate_exp2},
            dynamo=True,
            optimize=False,  # see `_simplify_graph`
            verbose=False,
        )
    assert program is not None
    _simplify_graph(program.model)
    for value in ir.convenience.create_value_mapping(program.model.graph).values():  # includes those of subgraphs
        value.name = f"{BODY_PREFIX}{value.name}"
    exported = program.model_proto
    exported.graph.CopyFrom(_loop_over_windows(exported.graph, info))
    exported.ir_version = IR_VERSION
    exported.producer_name, exported.producer_version = "seldkit", __version__
    onnx.helper.set_model_props(exported, to_metadata(info))
    return exported.SerializeToString()


def verify_export(exported: Backend, model: Model, source_name: object) -> float:
    """Raise unless `exported` agrees with `model` on windows of several lengths. Return the error without outliers."""
    info, errors = exported.info, []
    for frame_count, trailing_samples in (
        (1, 0),
        (math.ceil(info.window_frames / 2), SAMPLES_PER_FRAME // 3),
        (info.window_frames, info.trailing_samples),
    ):
        audio = _generate_test_scene(info.format.microphone, frame_count * SAMPLES_PER_FRAME + trailing_samples)
        with torch.inference_mode():
            expected = model(torch.from_numpy(audio)[None]).map(Tensor.numpy)
        errors.append(_compute_relative_errors(exported.run([audio]), expected).ravel())
    error = float(np.quantile(np.concatenate(errors), 1 - MAX_OUTLIER_FRACTION))
    if not error <= TOLERANCE:
        raise SeldError(
            f"{source_name}: its export differs from PyTorch by {error:.1%}, so nothing is written; "
            "upgrade torch, onnxscript and onnxruntime"
        )
    return error


def _loop_over_windows(inner: onnx.GraphProto, info: ModelInfo) -> onnx.GraphProto:
    """A graph that runs `inner`, whose names have BODY_PREFIX, on each window."""
    names, hop = get_output_names(info), get_window_hop(info.window_frames)
    shapes = {name: f"{len(info.classes)}, {info.track_count}{', 3' * (name == 'direction')}" for name in names}
    text = _LOOP_TEMPLATE.format(
        input=INPUT_NAME,
        inner=BODY_PREFIX,
        channels=info.format.microphone.channel_count,
        frame_samples=SAMPLES_PER_FRAME,
        max_window=info.window_frames,
        hop=hop,
        margin=(info.window_frames - hop) // 2,
        outputs=", ".join(f"float[frames, {shapes[name]}] {name}" for name in names),
        inner_outputs=", ".join(f"float[?, {shapes[name]}] {BODY_PREFIX}{name}" for name in names),
        stacks=", ".join(f"{name}_by_window" for name in names),
        gathers="\n".join(f"{name} = GatherND({name}_by_window, indices)" for name in names),
    )
    outer = onnx.parser.parse_graph(text)
    body = next(node for node in outer.node if node.op_type == "Loop").attribute[0].g
    body.node.extend(inner.node)
    body.initializer.extend(inner.initializer)
    body.value_info.extend([*inner.input, *inner.value_info])
    return outer


def _simplify_graph(model: ir.Model) -> None:
    """The exporter's own optimizer drops additions of 1e-8 or less, which keep divisions and logarithms finite."""
    optimizer.inline(model)
    optimizer.fold_constants(model, onnx_shape_inference=True)
    ir.passes.Sequential(
        passes.RemoveUnusedNodesPass(),
        passes.RemoveUnusedOpsetsPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.DeduplicateInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
        passes.NameFixPass(),
        passes.ClearMetadataAndDocStringPass(),  # stack traces, with the paths of the user's machine
    )(model)


def _translate_exp2(exponent: Any) -> Any:
    """The exporter would use Pow, which is many times slower."""
    operators: Any = opset18  # its annotations do not accept Python numbers
    return operators.Exp(operators.Mul(exponent, math.log(2)))


def _compute_relative_errors(actual: Detections, expected: Detections) -> Samples:
    """The maximum over the tracks for each frame and class. Errors are relative, as test scenes give low activity."""
    errors = np.linalg.norm(actual.accdoa - expected.accdoa, axis=-1)
    if expected.distance is not None:
        distance_errors = abs(actual.distance - expected.distance) / expected.distance.clip(min=MIN_DISTANCE)
        errors = np.maximum(errors, distance_errors * expected.activity)
    return errors.max(-1) / expected.activity.max(-1).clip(min=1e-4)


def _generate_test_scene(microphone: Microphone, sample_count: int) -> Samples:
    """Amplitude-modulated colored noise from three directions, plus sensor noise."""
    rng = np.random.default_rng(0)
    frequencies, seconds = np.fft.rfftfreq(sample_count, 1 / SAMPLE_RATE), np.arange(sample_count) / SAMPLE_RATE
    bursts = rng.standard_normal((3, sample_count)) * np.sin(np.outer([2, 3, 5], seconds) + 1) ** 4
    spectra = np.fft.rfft(bursts) * (1 + frequencies / 500) ** np.array([[-1], [-0.5], [0]])
    audio = (microphone.compute_response(make_direction_grid(3), frequencies) * spectra[:, None]).sum(0)
    return (0.1 * np.fft.irfft(audio, sample_count) + 1e-3 * rng.standard_normal((len(audio), sample_count))).astype(
        np.float32
    )


@contextmanager
def _silence_exporter(source_name: object) -> Iterator[None]:
    """Suppress the exporter's internal warnings, and convert its errors to a one-line SeldError."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise SeldError(
            f"{source_name}: PyTorch cannot export this network for audio of any length: {cause}"
        ) from error
    finally:
        logging.disable(previous_level)


class _SingleWindowModel(nn.Module):
    """Maps audio (channels, samples) to the arrays of `Detections`, with exportable substitutes for some layers."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = copy.deepcopy(model)
        for name, module in model.named_modules():
            if isinstance(module, Stft):
                self.model.set_submodule(name, MatrixStft(module))
            elif isinstance(module, SlotTracker):
                self.model.set_submodule(name, _ScanTracker())
            elif type(module) is nn.GRU and module.bias:
                self.model.set_submodule(name, _Gru(module))
            elif type(module) is nn.Conv2d and _is_slow_convolution(module):
                self.model.set_submodule(name, _SplitConv(module))

    def forward(self, audio: Tensor) -> tuple[Tensor, ...]:
        detections = self.model(audio[None])[0]
        outputs = detections.activity, detections.direction, detections.distance
        return tuple(output for output in outputs if output is not None)


def _is_slow_convolution(conv: nn.Conv2d) -> bool:
    """Whether onnxruntime has no fast kernel for its number of input channels, and has one for half as many."""
    is_standard = conv.groups == 1 and conv.padding_mode == "zeros"
    return is_standard and CHANNEL_BLOCK < conv.in_channels < 2 * CHANNEL_BLOCK - 1 and conv.in_channels % 4 != 0


class _ScanTracker(SlotTracker):
    """The tracker's loop over frames as the Scan operator, which accepts any number of them."""

    def scan_frames(self, state: Tensor, frames: Tensor) -> Tensor:
        return scan(self.assign_frame, state, frames)[1]


class _SplitConv(nn.Module):
    """A convolution as the sum of two, each over half of the input channels."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.bias = conv.bias
        self.geometry: tuple[Any, ...] = conv.stride, conv.padding, conv.dilation
        self.first, self.second = (nn.Parameter(half.clone()) for half in conv.weight.detach().chunk(2, dim=1))

    def forward(self, features: Tensor) -> Tensor:
        first, second = features.chunk(2, dim=1)
        result = nn.functional.conv2d(first, self.first, self.bias, *self.geometry)
        return result + nn.functional.conv2d(second, self.second, None, *self.geometry)


class _Gru(nn.Module):
    """A GRU as the native ONNX operator, which accepts any sequence length."""

    def __init__(self, gru: nn.GRU) -> None:
        super().__init__()
        self.batch_first, self.hidden_size, self.num_layers = gru.batch_first, gru.hidden_size, gru.num_layers
        self.direction_count = 2 if gru.bidirectional else 1

        def stack_parameter(prefix: str, layer: int) -> Tensor:
            """The parameters named `prefix` of all directions, with the gates in ONNX's order."""
            names = [f"{prefix}_l{layer}{suffix}" for suffix in ("", "_reverse")[: self.direction_count]]
            reset, update, new = torch.stack([gru.get_parameter(name).detach() for name in names]).chunk(3, dim=1)
            return torch.cat([update, reset, new], dim=1)

        for layer in range(self.num_layers):
            self.register_buffer(f"input{layer}", stack_parameter("weight_ih", layer))
            self.register_buffer(f"recurrent{layer}", stack_parameter("weight_hh", layer))
            self.register_buffer(
                f"bias{layer}", torch.cat([stack_parameter("bias_ih", layer), stack_parameter("bias_hh", layer)], 1)
            )

    def forward(self, sequence: Tensor) -> tuple[Tensor, Tensor]:
        sequence = sequence.transpose(0, 1) if self.batch_first else sequence
        state, direction = (self.direction_count, sequence.shape[1], self.hidden_size), ("forward", "bidirectional")
        last_states = []
        for layer in range(self.num_layers):
            states, last = torch.onnx.ops.symbolic_multi_out(
                "GRU",
                [sequence, *(self.get_buffer(f"{prefix}{layer}") for prefix in ("input", "recurrent", "bias"))],
                {
                    "hidden_size": self.hidden_size,
                    "direction": direction[self.direction_count - 1],
                    "linear_before_reset": 1,
                },
                dtypes=[sequence.dtype] * 2,
                shapes=[(sequence.shape[0], *state), state],
            )
            sequence = states.transpose(1, 2).flatten(2)
            last_states.append(last)
        return sequence.transpose(0, 1) if self.batch_first else sequence, torch.cat(last_states)
