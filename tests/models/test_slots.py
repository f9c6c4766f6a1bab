"""Tracking sources in slots, and the beams toward them."""

import numpy as np
import pytest
import torch
from helpers import encode_plane_wave, make_noise

from seldkit.labels.detections import Detections
from seldkit.models.encoder.beams import SlotBeamformer
from seldkit.models.encoder.slots import FRAME_DISTANCE, IDLE_DISTANCE, SlotTracker
from seldkit.spatial.coordinates import to_xyz
from seldkit.spatial.formats import find_format


def track_sources(activity, azimuth, elevation=0):
    """Slots for sources (frames, 3), whose tracks are shuffled in every frame."""
    order = np.random.default_rng(0).permuted(np.tile(np.arange(3), (len(activity), 1)), axis=1)
    arrays = np.broadcast_arrays(activity, azimuth, elevation)
    activity, azimuth, elevation = (np.take_along_axis(array, order, 1) for array in arrays)
    tensors = (torch.tensor(array, dtype=torch.float32)[None] for array in (activity, to_xyz(azimuth, elevation)))
    return SlotTracker()(Detections(*tensors))


@pytest.mark.parametrize("seed", range(5))
def test_moving_sources_keep_their_slots(seed):
    rng, levels = np.random.default_rng(seed), np.array([0.5, 0.7, 0.9])
    azimuth = np.array([0, 120, 240]) + rng.uniform(-4, 4) * np.arange(80)[:, None] + rng.normal(0, 2, (80, 3))
    slots = track_sources(np.tile(levels, (80, 1)), azimuth)
    assert (slots.activity == slots.activity[..., :1]).all()
    np.testing.assert_allclose(slots.activity[0, :, 0].sort().values, levels)


def test_paused_source_returns_to_its_slot_and_new_source_takes_another():
    activity = np.zeros((40, 3))
    activity[:10, 0], activity[30:, 0], activity[12:25, 1] = 0.9, 0.9, 0.6
    slots = track_sources(activity, np.array([10, 100, -100]))
    slot = int(slots.activity[0, :, 0].argmax())
    np.testing.assert_allclose(slots.activity[0, slot], activity[:, 0])
    assert slots.affinity[0, slot, 9, 30] == pytest.approx(np.exp(-21 * FRAME_DISTANCE - 20 * IDLE_DISTANCE), rel=1e-4)


def test_jump_in_direction_separates_sounds():
    activity, azimuth = np.full((20, 3), 0.9), np.tile([0, 120, -120], (20, 1))
    azimuth[10:, 0] = 55
    slots = track_sources(activity, azimuth)
    assert sorted(slots.affinity[0, :, 9, 10].round(decimals=1).tolist()) == [0, 1, 1]


@pytest.mark.parametrize("format", ["foa", "mic", "mic+foa", "respeaker6", "em32"])
def test_beam_passes_its_source_and_suppresses_another(format):
    beamformer = SlotBeamformer(find_format(format).microphone)
    slots = track_sources(np.tile([0.9, 1, 0], (10, 1)), np.array([33, -72, 0]), np.array([12, 25, 0]))
    target, other = (int((slots.activity[0, :, 0] - level).abs().argmin()) for level in (0.9, 1))
    signal = make_noise(1).astype(np.float32)
    beams = beamformer(torch.from_numpy(encode_plane_wave(signal, 33, 12, format))[None], slots).beams[0]
    gains = beams.mean(1) / beamformer.mel(torch.from_numpy(signal)).mean(0)
    decibels = 10 * gains[:, 30:100].log10()  # 1 to 7 kHz
    assert decibels[target].abs().max() < 2
    assert decibels[other].mean() < -15
