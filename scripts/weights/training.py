"""Training one equinet on several microphones at once.

It learns the synthetic classes, so that its features discriminate sounds, and a last class that matches every sound.
Only the last class is saved.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from scripts.weights.scenes import CLASS_COUNT, EXAMPLE_COUNTS
from seldkit.constants import SAMPLE_RATE
from seldkit.labels.detections import DecodingConfig, Detections
from seldkit.models.base import ModelSpec
from seldkit.models.checkpoint import Checkpoint
from seldkit.models.devices import move_to_device
from seldkit.models.equinet.network import OUTPUTS_PER_CLASS, Equinet
from seldkit.spatial.formats import find_format
from seldkit.training.corpus import Scene
from seldkit.training.distributed import DistributedContext
from seldkit.training.recipe import Recipe, make_recipe, read_recipe
from seldkit.training.sampler import BatchSampler
from seldkit.training.step import TrainStep

log = logging.getLogger(__name__)

CLASSES = (*(f"class{index:03}" for index in range(CLASS_COUNT)), "sound")
DECODING = DecodingConfig(threshold=0.55)  # F is flat from 0.4 to 0.7, but in real rooms weak detections are echoes
INIT_FRACTION = 0.4  # of the initial weights in a continued model; the mixture generalizes better to real rooms
LOG_INTERVAL = 500


class SharedEquinet(Equinet):
    """One network behind the front ends of `models`. A batch concatenates the examples of each."""

    def __init__(self, models: Sequence[Equinet]) -> None:
        super().__init__(models[0].spec)
        self.models = tuple(models)  # not submodules, since their networks are unused
        ends = np.cumsum(list(EXAMPLE_COUNTS.values())).tolist()
        self.parts = [slice(end - count, end) for end, count in zip(ends, EXAMPLE_COUNTS.values(), strict=True)]

    def compute_features(self, audio: Tensor) -> Tensor:
        pairs = zip(self.models, self.parts, strict=True)
        return torch.cat(
            [model.compute_features(audio[part, : model.spec.microphone.channel_count]) for model, part in pairs]
        )

    def prepare_batch(self, field: Tensor, targets: Detections) -> tuple[Tensor, Detections]:
        pairs = zip(self.models, self.parts, strict=True)
        return _concatenate_batches([model.prepare_batch(field[part], targets[part]) for model, part in pairs])


def _concatenate_batches(batches: Sequence[tuple[Tensor, Detections]]) -> tuple[Tensor, Detections]:
    inputs, (first, *others) = zip(*batches, strict=True)
    return torch.cat(inputs), first.map(lambda *arrays: torch.cat(arrays), *others)


def _make_sampler(scenes: Sequence[Scene], format: str, recipe: Recipe) -> BatchSampler:
    sample_count = round(recipe.window * SAMPLE_RATE)
    spec = ModelSpec("equinet", find_format(format), CLASSES, recipe.tracks, sample_count, recipe.options)
    return BatchSampler(scenes, spec, recipe.model_copy(update={"batch_size": EXAMPLE_COUNTS[format]}))


def _stream_batches(samplers: Sequence[BatchSampler], device: torch.device) -> Iterator[tuple[Tensor, Detections]]:
    """Batches of all microphones, whose audio is padded with silent channels."""
    channel_count = max(sampler.spec.microphone.channel_count for sampler in samplers)
    for parts in zip(*(sampler.stream(0, device) for sampler in samplers), strict=True):
        yield _concatenate_batches(
            [(nn.functional.pad(audio, (0, 0, 0, channel_count - audio.shape[1])), targets) for audio, targets in parts]
        )


def _load_initial_weights(model: Equinet, init: Checkpoint) -> None:
    """The synthetic classes start from the outputs of the saved class, with the low initial bias of a new model."""
    weights = dict(init.weights)
    for key in weights.keys() & set(model.class_parameter_names):
        weights[key] = torch.cat([weights[key]] * len(CLASSES))
    for key in ("head.weight", "head.bias"):
        detection_rows = slice(0, CLASS_COUNT * OUTPUTS_PER_CLASS, OUTPUTS_PER_CLASS)
        weights[key][detection_rows] = model.get_parameter(key).detach()[detection_rows]
    model.load_state_dict(weights)


def train_model(
    scenes: Mapping[str, Sequence[Scene]], steps: int, device: torch.device, init: Checkpoint | None = None
) -> Checkpoint:
    # Mixing is off, since the last class has too few tracks for the sources of two scenes.
    recipe = make_recipe(read_recipe("default"), {"steps": steps, "mix": 0, "seed": 0}, "the default recipe")
    samplers = [_make_sampler(scenes[format], format, recipe) for format in EXAMPLE_COUNTS]
    torch.manual_seed(0)
    model = SharedEquinet([Equinet(sampler.spec).to(device) for sampler in samplers])
    if init:
        _load_initial_weights(model, init)
    train_step = TrainStep(move_to_device(model, device), recipe, DistributedContext(device))
    loss = torch.zeros((), device=device)
    for step, (audio, targets) in zip(range(steps), _stream_batches(samplers, device), strict=False):
        loss += train_step(audio, targets, step, 0, recipe.get_learning_rate(step / steps))
        if (step + 1) % LOG_INTERVAL == 0:
            log.info("step %d  loss %.4f", step + 1, loss.item() / LOG_INTERVAL)
            loss.zero_()
    weights = model.state_dict()
    for key in weights.keys() & set(model.class_parameter_names):
        weights[key] = weights[key].unflatten(0, (len(CLASSES), -1))[-1].clone()
    for key, value in init.weights.items() if init else ():
        if value.is_floating_point():
            weights[key] = weights[key].lerp(value.to(device), INIT_FRACTION)
    step_count = steps + (init.step if init else 0)
    return Checkpoint(replace(model.spec, classes=CLASSES[-1:]), weights, DECODING, step=step_count)
