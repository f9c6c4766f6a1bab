"""Weights in the layout of EfficientAT's state dicts, so that tests need no download."""

from functools import cache

import numpy as np
import torch
from torch import nn

from seldkit.constants import SAMPLE_RATE
from seldkit.labels.audioset import get_audioset_names
from seldkit.models.encoder.class_head import VETO_LOGITS
from seldkit.models.encoder.efficientat import BATCH_NORM_EPSILON, EfficientAT
from seldkit.models.encoder.network import SOUND_POWER
from seldkit.models.encoder.spectrogram import MelSpectrogram, to_encoder_input
from seldkit.synthesis.procedural import generate_distractor

TEST_WIDTH = 0.1
SOUND_COUNT = 48


@cache
def compute_mel_powers():
    """One second of each of SOUND_COUNT synthetic sounds, at the level at which the encoder gets them."""
    rng = np.random.default_rng(0)
    sounds = np.array([np.resize(generate_distractor(rng), SAMPLE_RATE) for _ in range(SOUND_COUNT)], np.float32)
    return MelSpectrogram()(torch.from_numpy(sounds * SOUND_POWER**0.5 / sounds.std(axis=1, keepdims=True)))


def draw_spectrograms(rng, count):
    """Encoder inputs with a random shift in pitch and some of another sound, and the indices of their sounds."""
    powers, (indices, others) = compute_mel_powers(), rng.integers(SOUND_COUNT, size=(2, count))
    mixed = powers[indices] + powers[others] * torch.tensor(10 ** rng.uniform(-5, -1, (count, 1, 1))).float()
    return to_encoder_input(mixed.roll((rng.integers(100), rng.integers(-4, 5)), (1, 2))), torch.tensor(indices)


def make_unfolded_network(width=TEST_WIDTH, seed=0):
    """The authors' structure: a batch norm after each convolution, whose statistics fit synthetic sounds."""
    torch.manual_seed(seed)
    network = EfficientAT(width)
    for layer in list(network.features.modules()):
        if isinstance(layer, nn.Sequential) and isinstance(layer[0], nn.Conv2d):
            layer[0].bias = None
            layer.insert(1, nn.BatchNorm2d(layer[0].out_channels, BATCH_NORM_EPSILON, momentum=1))
            nn.init.uniform_(layer[1].weight, 0.5, 1)
            nn.init.normal_(layer[1].bias, 0, 0.3)
    with torch.no_grad():
        network(draw_spectrograms(np.random.default_rng(seed), 24)[0])
    return network.eval()


def save_trained_encoder(path):
    """An encoder that has learned to tell the synthetic sounds apart. Random weights give chaotic embeddings."""
    network, rng = make_unfolded_network().train(), np.random.default_rng(0)
    optimizer = torch.optim.Adam(network.parameters(), 5e-3)
    for _ in range(80):
        spectrograms, indices = draw_spectrograms(rng, 24)
        optimizer.zero_grad()
        nn.functional.cross_entropy(network.classify(network(spectrograms).mean(1)), indices).backward()
        optimizer.step()
    with torch.no_grad():
        network(draw_spectrograms(rng, 96)[0])  # the final statistics of the batch norms
        # Its outputs are not AudioSet's classes, so those that reject speech and music must stay off.
        network.classifier["5"].bias[[get_audioset_names().index(name) for name in VETO_LOGITS]] = -30
    torch.save(network.state_dict(), path)
    return path


def save_encoder(path, width=TEST_WIDTH, logits=None):
    """`logits` gives constant outputs by AudioSet index. All other outputs are then -9."""
    weights = make_unfolded_network(width).state_dict()
    if logits is not None:
        weights["classifier.5.weight"].zero_()
        weights["classifier.5.bias"].fill_(-9)[list(logits)] = torch.tensor(list(logits.values()), dtype=torch.float32)
    torch.save(weights, path)
    return path
