"""Training the separator to recover the direct sound of each source that the pretrained equinet locates."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy import signal
from torch import Tensor, nn

from scripts.weights.scenes import list_clips
from seldkit.constants import SAMPLE_RATE, SAMPLES_PER_FRAME
from seldkit.models.checkpoint import Checkpoint
from seldkit.models.encoder import separator
from seldkit.models.encoder.slots import Slots
from seldkit.models.encoder.sources import SourceExtractor
from seldkit.models.features.stft import STFT_FRAMES_PER_LABEL
from seldkit.spatial.formats import find_format
from seldkit.spatial.microphone import Microphone
from seldkit.synthesis.environments import Environments
from seldkit.synthesis.scene import SceneEvent, SceneOptions, draw_events, make_receiver, render_events
from seldkit.training.muon import Muon

log = logging.getLogger(__name__)

FORMATS = ("foa", "foa", "mic", "foa", "foa", "respeaker4", "foa", "stereo")  # of consecutive examples
ENVIRONMENTS = Environments(decay=(0.15, 1.2), outdoor=0.15, dry=0.05)
DIFFUSE_GAIN = 0.25  # of a first-order beam; a target has about the level that its source has in the beam
FRAME_COUNT, BATCH_SIZE = 50, 3
BASS_PROBABILITY = 0.4
MATCH_ANGLE = math.radians(35)  # within which a slot must recover a source
IDLE_WEIGHT, TAIL_WEIGHT = 0.1, 0.3  # of the loss where a slot is idle, and where it outlasts its source
LEARNING_RATE, WARMUP_STEPS, LOG_INTERVAL = 3e-3, 100, 200


class Example(NamedTuple):
    """Tensors in float16, with a batch axis. Powers are logarithms, relative to the level of the slot's sound."""

    features: Tensor
    activity: Tensor
    affinity: Tensor
    weights: Tensor  # of each slot and frame in the loss
    beam: Tensor
    target: Tensor


@torch.no_grad()
def make_example(extractor: SourceExtractor, clip_directory: Path, index: int) -> Example:
    microphone, rng = extractor.locator.spec.microphone, np.random.default_rng([1, index])
    options = SceneOptions(microphone, FRAME_COUNT, moving=0.4, distractors=0.4, has_background=False)
    options = replace(options, snr=(6, 30) if rng.random() < 0.75 else (20, 50))
    room, receiver = ENVIRONMENTS.draw_room(rng), make_receiver(options, rng)
    events = draw_events(room, receiver, list_clips(clip_directory), [], options, rng)
    events = [_add_low_frequencies(event, rng) if rng.random() < BASS_PROBABILITY else event for event in events]
    samples, gain = render_events(events, room, receiver, options, rng)
    audio = torch.from_numpy(samples)[None]
    slots, field = extractor.locate_sources(audio)
    beams, features = extractor.form_beams(audio, slots, field)
    direct_sounds, directions = _make_direct_sounds(events, microphone)
    powers = extractor.separator.pool_to_mask(extractor.beamformer.mel(direct_sounds * gain)[None])[0]
    is_near = (torch.einsum("stx,etx->set", slots.direction[0], directions) > math.cos(MATCH_ANGLE)).float()
    # A source belongs to one slot: the most active of those near it, and among equals the nearest.
    scores = is_near * (slots.activity[0, :, None] + 5 * torch.einsum("stx,etx->set", slots.direction[0], directions))
    owners = is_near * (scores == scores.amax(0))
    # A sound that no source owns is a reflection or a large error in direction, for which silence is no better target.
    is_owner = owners.amax(1)[None]
    is_real = slots.average_frames(is_owner[..., None])[..., 0] > 0.5
    weights = slots.activity * torch.maximum(is_owner, is_real * TAIL_WEIGHT) + IDLE_WEIGHT * (slots.activity == 0)
    owners = owners.repeat_interleave(STFT_FRAMES_PER_LABEL, -1)
    beam = extractor.separator.pool_to_mask(beams.beams)
    target = torch.minimum(torch.einsum("set,etb->stb", owners, powers), beam)
    level = separator.compute_level(beam, slots)
    logs = ((power / level + 1e-9).log() for power in (beam, target))
    return Example(*(tensor.half() for tensor in (features, slots.activity, slots.affinity, weights, *logs)))


def _add_low_frequencies(event: SceneEvent, rng: np.random.Generator) -> SceneEvent:
    """Most real machines, wind and water have more bass than the synthetic sounds."""
    filtered = signal.lfilter([1], [1, -math.exp(-math.tau * 40 * 20 ** rng.random() / SAMPLE_RATE)], event.samples)
    return event._replace(samples=(filtered * event.samples.std() / filtered.std()).astype(np.float32))


def _make_direct_sounds(events: Sequence[SceneEvent], microphone: Microphone) -> tuple[Tensor, Tensor]:
    """Each event's direct sound (events, samples), and its direction (events, frames, 3), zero outside the event."""
    sounds = np.zeros((len(events), FRAME_COUNT * SAMPLES_PER_FRAME), np.float32)
    directions = np.zeros((len(events), FRAME_COUNT, 3), np.float32)
    for sound, direction, event in zip(sounds, directions, events, strict=True):
        sound[event.start * SAMPLES_PER_FRAME :][: len(event.samples)] = event.samples
        sound *= (DIFFUSE_GAIN + (1 - DIFFUSE_GAIN) * event.trajectory.direct_fraction) ** 0.5
        direction[event.start :][: len(event.active)] = microphone.project_directions(event.trajectory.positions)
    return torch.from_numpy(sounds), nn.functional.normalize(torch.from_numpy(directions), dim=-1)


def make_examples(locator: Checkpoint, clip_directory: Path, indices: range) -> list[Example]:
    extractors = {name: SourceExtractor(replace(locator.spec, format=find_format(name))).eval() for name in FORMATS}
    for extractor in extractors.values():
        locator.load_into(extractor.locator)
    return [make_example(extractors[FORMATS[index % len(FORMATS)]], clip_directory, index) for index in indices]


def compute_loss(network: separator.Separator, batch: Example) -> Tensor:
    """The mean absolute error of the log powers, down to a floor."""
    slots = Slots(batch.activity, batch.activity, None, batch.affinity)  # the network reads no directions
    estimate = batch.beam + network.estimate_log_mask(batch.features, slots)
    errors = ((estimate.exp() + separator.FLOOR) / (batch.target.exp() + separator.FLOOR)).log().abs()
    weights = batch.weights.repeat_interleave(STFT_FRAMES_PER_LABEL, -1)
    return (errors.mean(-1) * weights).sum() / weights.sum()


def train_separator(network: separator.Separator, examples: Sequence[Example], steps: int) -> None:
    device, rng = network.band_embedding.device, np.random.default_rng(0)
    is_matrix = {
        name: weight.ndim > 1 and name.endswith("weight") and len(weight) > 1
        for name, weight in network.named_parameters()
    }
    matrices, others = (
        [network.get_parameter(name) for name in is_matrix if is_matrix[name] == flag] for flag in (True, False)
    )
    rate = torch.tensor(0.0)
    optimizers = torch.optim.AdamW(others, rate, weight_decay=0), Muon(matrices, rate, 0.02, torch.float32)
    total_loss = 0.0
    for step in range(steps):
        rate.fill_(LEARNING_RATE * min((step + 1) / WARMUP_STEPS, 1 - step / steps))
        chosen = [examples[index] for index in rng.integers(len(examples), size=BATCH_SIZE)]
        loss = compute_loss(
            network, Example(*(torch.cat(parts).to(device).float() for parts in zip(*chosen, strict=True)))
        )
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        total_loss += loss.item()
        if (step + 1) % LOG_INTERVAL == 0:
            log.info("step %d  loss %.4f", step + 1, total_loss / LOG_INTERVAL)
            total_loss = 0.0
