"""The short-time Fourier transform (STFT) of all front ends, and operations on its output.

Spectra are real tensors (2, ..., STFT frames, bins) with the real and imaginary parts first, since ONNX has no complex
type.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from seldkit.constants import SAMPLE_RATE, SAMPLES_PER_FRAME
from seldkit.dsp.filters import to_hz, to_mel
from seldkit.util.types import Complexes, Floats

FFT_SIZE = 1024  # samples in a window
BIN_HZ = np.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE)
STFT_FRAMES_PER_LABEL = 5
HOP_LENGTH = SAMPLES_PER_FRAME // STFT_FRAMES_PER_LABEL
BAND_COUNT = 64  # mel bands
MAX_PHASE_COUNT = 32  # of `MatrixStft`; the square root of FFT_SIZE minimizes the cost of its two products


class Stft(nn.Module):
    """From audio (..., samples) to spectra, without padding."""

    window: Tensor

    def __init__(self, hop_length: int, window: Floats | None = None) -> None:
        """The default `window` is a Hann window of FFT_SIZE samples."""
        super().__init__()
        self.hop_length = hop_length
        hann = torch.hann_window(FFT_SIZE, dtype=torch.float64).numpy()
        register_constants(self, window=hann if window is None else window)

    def forward(self, audio: Tensor) -> Tensor:
        spectra = torch.fft.rfft(audio.unfold(-1, len(self.window), self.hop_length) * self.window)
        return torch.stack([spectra.real, spectra.imag])


class MatrixStft(nn.Module):
    """`Stft` as two matrix products, for exported models: the DFT of onnxruntime is far slower.

    This is one Cooley-Tukey step. A window is split into polyphase components. The inner DFT transforms each component,
    and the outer DFT combines them.
    """

    inner_dft: Tensor  # (phases, 2, time, low)
    outer_dft: Tensor  # (2 * high, phases * 2)

    def __init__(self, stft: Stft) -> None:
        super().__init__()
        self.hop_length, self.fft_size = stft.hop_length, (size := len(stft.window))
        self.phase_count = count = math.gcd(stft.hop_length, MAX_PHASE_COUNT)
        # A sample's index is count * time + phase, and a bin's is (size / count) * high + low.
        sample, low = torch.arange(size).view(-1, count).T, torch.arange(size // count)
        angles = -math.tau / size * (sample[..., None] * low).double()
        inner_dft = torch.stack([angles.cos(), angles.sin()], dim=1) * stft.window[sample][:, None, :, None]
        angles = -math.tau / count * torch.outer(torch.arange(count // 2 + 1), torch.arange(count)).double()
        cos, sin = angles.cos(), angles.sin()
        outer_dft = torch.cat([torch.stack([cos, -sin], dim=-1), torch.stack([sin, cos], dim=-1)]).flatten(1)
        register_constants(self, inner_dft=inner_dft.numpy(), outer_dft=outer_dft.numpy())

    def forward(self, audio: Tensor) -> Tensor:
        phase_count, hop_length, size, batch_shape = self.phase_count, self.hop_length, self.fft_size, audio.shape[:-1]
        length, stride = size // phase_count, hop_length // phase_count  # samples of one phase per window and hop
        frame_count, hop_count = (audio.shape[-1] - size) // hop_length + 1, math.ceil(size / hop_length)
        padded = nn.functional.pad(audio, (0, (frame_count + hop_count - 1) * hop_length - audio.shape[-1]))
        # A window spans `hop_count` consecutive hops. Concatenating them is faster than indexing its samples.
        hops = padded.reshape(-1, phase_count).T.reshape(phase_count, math.prod(batch_shape), -1, stride)
        slices = [hops.narrow(2, index, frame_count)[..., : length - index * stride] for index in range(hop_count)]
        inner = torch.cat(slices, -1).reshape(phase_count, 1, -1, length) @ self.inner_dft
        bins = (self.outer_dft @ inner.reshape(2 * phase_count, -1)).reshape(2, phase_count // 2 + 1, -1, length)
        return bins.transpose(1, 2).reshape(2, *batch_shape, frame_count, -1)[..., : size // 2 + 1]


def register_constants(module: nn.Module, **arrays: Floats | Complexes | None) -> None:
    """Register `arrays` as float32 buffers that checkpoints omit. A complex array becomes (2, ...), like spectra."""
    for name, array in arrays.items():
        if array is not None and np.iscomplexobj(array):
            array = np.stack([array.real, array.imag])
        tensor = None if array is None else torch.from_numpy(array.astype(np.float32, order="C"))
        module.register_buffer(name, tensor, persistent=False)


def pad_to_label_frames(audio: Tensor, fft_size: int = FFT_SIZE, hop_length: int = HOP_LENGTH) -> Tensor:
    """Drop an incomplete last label frame, and pad so that the STFT frames are centered in their label frames."""
    sample_count = audio.shape[-1] // SAMPLES_PER_FRAME * SAMPLES_PER_FRAME
    return nn.functional.pad(audio[..., :sample_count], ((fft_size - hop_length) // 2,) * 2)


def make_mel_filters() -> tuple[Floats, Floats]:
    """Triangular filters (bins, BAND_COUNT) that each sum to one, and their center frequencies in Hz."""
    edges = to_hz(np.linspace(to_mel(30), to_mel(SAMPLE_RATE / 2), BAND_COUNT + 2))
    centers, widths = edges[1:-1], np.diff(edges)
    offsets = BIN_HZ[:, None] - centers
    triangles = np.minimum(1 + offsets / widths[:-1], 1 - offsets / widths[1:]).clip(0)
    return triangles / triangles.sum(axis=0), centers


def find_filter_blocks(filters: Floats, band_count: int) -> list[tuple[slice, slice]]:
    """The nonzero blocks (bins, bands) of `band_count` bands each in a banded matrix of `filters` (bins, bands)."""
    groups = [slice(first, first + band_count) for first in range(0, filters.shape[1], band_count)]
    bins = [np.flatnonzero(filters[:, bands].any(axis=1)).tolist() for bands in groups]
    return [(slice(used[0], used[-1] + 1), bands) for used, bands in zip(bins, groups, strict=True)]


def apply_filter_blocks(bins: Tensor, filters: Tensor, blocks: Sequence[tuple[slice, slice]]) -> Tensor:
    """The product of `bins` (..., bins) with banded `filters`, block by block. Omitted top bins count as zero."""
    filters = filters[: bins.shape[-1]]
    return torch.cat([bins[..., rows] @ filters[rows, bands] for rows, bands in blocks], dim=-1)


def mix_spectra(matrix: Tensor, spectra: Tensor) -> Tensor:
    """Apply a complex `matrix` (2, outputs, inputs, bins) to `spectra` (2, batch, inputs, STFT frames, bins)."""
    real = imaginary = torch.zeros_like(spectra[0, :, :1])
    for channel in range(matrix.shape[2]):
        (a, b), (c, d) = matrix[:, :, channel, None], spectra[:, :, channel, None]
        real, imaginary = real.addcmul(a, c).addcmul_(-b, d), imaginary.addcmul(a, d).addcmul_(b, c)
    return torch.stack([real, imaginary])


def compute_power(spectra: Tensor) -> Tensor:
    return multiply_conjugate_real(spectra, spectra)


def multiply_conjugate_real(first: Tensor, second: Tensor) -> Tensor:
    """The real part of `first` times the conjugate of `second`."""
    return (first[0] * second[0]).addcmul_(first[1], second[1])


def multiply_conjugate_imag(first: Tensor, second: Tensor) -> Tensor:
    """The imaginary part of `first` times the conjugate of `second`."""
    return (first[1] * second[0]).addcmul_(first[0], second[1], value=-1)
