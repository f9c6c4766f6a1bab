"""EfficientAT's mel spectrogram, computed from audio at 24 kHz.

The authors use 32 kHz. A window and an FFT of the same durations give the same bins up to 12 kHz, and the bands above
that are silent. Their pre-emphasis filter is a gain on each bin here, so that it costs nothing for each beam.
"""

import numpy as np
import torch
from torch import Tensor, nn

from seldkit.constants import SAMPLE_RATE, SAMPLES_PER_FRAME
from seldkit.dsp.filters import to_mel
from seldkit.models.features.stft import (
    Stft,
    apply_filter_blocks,
    compute_power,
    find_filter_blocks,
    pad_to_label_frames,
    register_constants,
)

ENCODER_RATE = 32_000
FFT_SIZE, WINDOW_SIZE, HOP_LENGTH = (size * SAMPLE_RATE // ENCODER_RATE for size in (1024, 800, 320))
STEPS_PER_FRAME = SAMPLES_PER_FRAME // HOP_LENGTH  # spectrogram steps in a label frame
BIN_HZ = np.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE)[:-1]
MEL_COUNT, MAX_MEL_HZ = 128, 15_000
AUDIBLE_MEL_COUNT = 120  # the bands whose centers are below 12 kHz
PRE_EMPHASIS = 0.97
BLOCK_BAND_COUNT = 24  # in each block of the banded filter matrix


class MelSpectrogram(nn.Module):
    """From audio (..., samples) to pre-emphasized mel powers (..., steps, AUDIBLE_MEL_COUNT)."""

    filters: Tensor  # (bins, bands)
    power_weights: Tensor  # (bands,); their product with mel powers is about the mean square of the audio

    def __init__(self) -> None:
        super().__init__()
        self.stft = Stft(HOP_LENGTH, np.pad(np.hanning(WINDOW_SIZE), (FFT_SIZE - WINDOW_SIZE) // 2))
        positions = to_mel(BIN_HZ) / to_mel(MAX_MEL_HZ) * (MEL_COUNT + 1)  # Kaldi's triangles are linear in mels
        triangles = (1 - np.abs(positions[:, None] - np.arange(1, AUDIBLE_MEL_COUNT + 1))).clip(min=0)
        emphasis = np.abs(1 - PRE_EMPHASIS * np.exp(-2j * np.pi * BIN_HZ / ENCODER_RATE)) * ENCODER_RATE / SAMPLE_RATE
        filters = triangles * emphasis[:, None] ** 2
        window_power = np.square(np.hanning(WINDOW_SIZE)).sum() * FFT_SIZE / 2
        power_weights = triangles.sum(0) / filters.sum(0).clip(min=1e-9) / window_power
        self.blocks = find_filter_blocks(filters, BLOCK_BAND_COUNT)
        register_constants(self, filters=filters, power_weights=power_weights)

    def forward(self, audio: Tensor) -> Tensor:
        return self.to_bands(compute_power(self.compute_spectra(audio)))

    def to_bands(self, powers: Tensor) -> Tensor:
        return apply_filter_blocks(powers, self.filters, self.blocks)

    def compute_spectra(self, audio: Tensor) -> Tensor:
        """Spectra (2, ..., steps, len(BIN_HZ))."""
        return self.stft(pad_to_label_frames(audio, FFT_SIZE, HOP_LENGTH))[..., : len(BIN_HZ)]


def to_encoder_input(mel_powers: Tensor) -> Tensor:
    """From (batch, steps, AUDIBLE_MEL_COUNT) to the network's input (batch, 1, MEL_COUNT, steps)."""
    padded = nn.functional.pad(mel_powers, (0, MEL_COUNT - AUDIBLE_MEL_COUNT))
    return ((torch.log(padded + 1e-5) + 4.5) / 5).mT[:, None]
