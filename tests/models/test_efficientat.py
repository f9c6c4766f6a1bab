import pickle

import numpy as np
import pytest
import soxr
import torch
from encoder_helpers import TEST_WIDTH, make_unfolded_network, save_encoder

from seldkit import SeldError
from seldkit.models.encoder.efficientat import EfficientAT, fold_batch_norms, infer_width
from seldkit.models.encoder.spectrogram import MelSpectrogram, to_encoder_input
from seldkit.models.encoder.weights import load_encoder


@pytest.mark.parametrize(("width", "published_millions"), [(0.4, 0.983), (0.5, 1.43), (1, 4.88)])
def test_parameter_count_matches_published(width, published_millions):
    count = sum(parameter.numel() for parameter in make_unfolded_network(width).parameters())
    assert count / 1e6 == pytest.approx(published_millions, rel=0.002)


@pytest.mark.parametrize("width", [0.1, 0.2, 0.4, 0.5, 1, 2, 3, 4])
def test_width_follows_from_weights(width):
    with torch.device("meta"):
        assert infer_width(EfficientAT(width).state_dict()) == width


def test_folding_preserves_outputs():
    unfolded, folded = make_unfolded_network(), EfficientAT(TEST_WIDTH)
    folded.load_state_dict(fold_batch_norms(unfolded.state_dict()))
    spectrogram = 0.5 * torch.randn(2, 1, 128, 77)
    with torch.no_grad():
        expected = unfolded.classify(unfolded(spectrogram))
        assert (expected[0] - expected[1]).abs().max() > 0.01
        torch.testing.assert_close(folded.classify(folded(spectrogram)), expected, atol=1e-4, rtol=0)


def test_uniform_kernel_equals_mean_over_clip():
    network, spectrogram = make_unfolded_network(), 0.5 * torch.randn(1, 1, 128, 320)
    with torch.no_grad():
        expected = network(spectrogram)
        torch.testing.assert_close(network(spectrogram, torch.full((1, 40, 40), 1 / 40)), expected, atol=0.02, rtol=0)


def test_block_diagonal_kernel_isolates_sounds():
    """The last second of 20 is far beyond the convolutions' reach of the first ten."""
    network, spectrogram = make_unfolded_network(), 0.3 * torch.randn(1, 1, 128, 2000).repeat(2, 1, 1, 1)
    spectrogram[1, ..., :1000] += 1
    kernel = torch.block_diag(torch.ones(150, 150) / 150, torch.ones(50, 50) / 50).expand(2, -1, -1)
    with torch.no_grad():
        isolated, mixed = (network(spectrogram, kernel)[:, -3:].diff(dim=0).abs().max() for kernel in (kernel, None))
    assert isolated < 0.01 * mixed


def test_spectrogram_matches_definition_at_32_khz():
    """The published front end: pre-emphasis, a symmetric Hann window of 800 in an FFT of 1024, and Kaldi's filters."""
    rng = np.random.default_rng(0)
    audio = (0.1 * rng.standard_normal(24_000) * np.repeat(rng.uniform(0.1, 1, 10), 2400)).astype(np.float32)
    resampled = np.pad(soxr.resample(audio.astype(float), 24_000, 32_000, "VHQ"), (353, 352))
    emphasized = resampled[1:] - 0.97 * resampled[:-1]
    frames = np.lib.stride_tricks.sliding_window_view(emphasized, 1024)[::320] * np.pad(np.hanning(800), 112)
    mels = 1127 * np.log1p(np.fft.rfftfreq(1024, 1 / 32_000) / 700)
    edges = np.linspace(0, 1127 * np.log1p(15_000 / 700), 130)
    filters = np.array([np.interp(mels, edges[band : band + 3], [0, 1, 0]) for band in range(128)])
    expected = (np.log(filters @ np.abs(np.fft.rfft(frames)).T ** 2 + 1e-5) + 4.5) / 5

    actual = to_encoder_input(MelSpectrogram()(torch.from_numpy(audio))[None])[0, 0].numpy()
    assert actual.shape == expected.shape == (128, 100)
    errors = np.abs(actual - expected)
    assert errors[10:116].mean() < 0.01  # 0.2 dB; the resampler attenuates the bands just below 12 kHz
    assert errors[:10].mean() < 0.05  # pre-emphasis is steep across the lowest bins
    assert np.median(errors[122:]) < 0.01


def test_power_weights_give_mean_square():
    mel = MelSpectrogram()
    tone = 0.3 * torch.sin(2 * torch.pi * 1000 * torch.arange(24_000) / 24_000)
    assert (mel(tone) @ mel.power_weights).mean() == pytest.approx(0.3**2 / 2, rel=0.03)


class RunsCode:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("kind", ["empty", "text", "truncated", "list", "missing key", "other classes", "code"])
def test_invalid_weights_are_rejected(kind, tmp_path):
    path = save_encoder(tmp_path / "encoder.pt")
    weights, content = torch.load(path), path.read_bytes()
    match kind:
        case "empty" | "text" | "truncated":
            path.write_bytes({"empty": b"", "text": b"<html>Not Found</html>", "truncated": content[:9000]}[kind])
        case "list":
            torch.save([1, 2], path)
        case "missing key":
            torch.save({key: value for key, value in weights.items() if "fc1.bias" not in key}, path)
        case "other classes":
            torch.save(weights | {"classifier.5.bias": torch.zeros(50)}, path)
        case "code":
            path.write_bytes(pickle.dumps(RunsCode(tmp_path / "executed"), protocol=2))
    with pytest.raises(SeldError, match=r"encoder\.pt: damaged, or not the state dict"):
        load_encoder(path)
    assert not (tmp_path / "executed").exists()
