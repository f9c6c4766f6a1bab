"""The heads that turn the encoder's embeddings and AudioSet logits into classes."""

import numpy as np
import pytest
import torch
from encoder_helpers import make_unfolded_network

from seldkit.labels.audioset import get_audioset_names, read_audioset_map
from seldkit.models.encoder.audioset_head import AudioSetHead, MappedHead
from seldkit.models.encoder.class_head import LDA_SCALE, SHRINKAGE, SOUND_WEIGHT, ClassHead

SIZE = 384  # of mn04's embeddings


def make_logits(probabilities, row_count=1):
    logits = torch.full((row_count, 527), -9.0)
    for name, probability in probabilities.items():
        logits[:, get_audioset_names().index(name)] = torch.tensor(probability).logit()
    return logits


def draw_examples(class_ids, seed):
    """Embeddings with correlated noise around the means of five classes."""
    fixed, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    means, mixing = 0.5 * fixed.standard_normal((5, SIZE)), np.eye(SIZE) + 0.02 * fixed.standard_normal((SIZE, SIZE))
    return torch.tensor(means[class_ids] + rng.standard_normal((len(class_ids), SIZE)) @ mixing, dtype=torch.float32)


def fit_head(class_ids, weights, batch_size):
    """Classes 0 to 2 are known, and 3 is the class of other sounds."""
    head, embeddings = ClassHead(3, SIZE), draw_examples(class_ids, 0)
    one_hot = torch.eye(4)[class_ids] * torch.tensor(weights, dtype=torch.float32)[:, None]
    for rows, row_weights in zip(embeddings.split(batch_size), one_hot.split(batch_size), strict=True):
        head.add_examples(rows, make_logits({"Dog": 0.5}, len(rows)), row_weights)
    return head, embeddings.double().numpy()


@pytest.mark.parametrize("batch_size", [7, 100, 600])
def test_running_statistics_equal_batch_lda(batch_size):
    rng = np.random.default_rng(batch_size)
    class_ids, weights = rng.integers(3, size=600), rng.random(600) * (rng.random(600) < 0.8)
    head, rows = fit_head(class_ids, weights, batch_size)
    means = np.array([np.average(rows, 0, weights * (class_ids == index)) for index in range(3)])
    covariance = np.cov((rows - means[class_ids]).T, aweights=weights, ddof=0)
    target = np.diag(covariance.diagonal() + 0.1 * covariance.diagonal().mean())
    precision = np.linalg.inv((1 - SHRINKAGE) * covariance + SHRINKAGE * target)
    offsets = rows[:20, None] - means
    expected = -LDA_SCALE / 2 * np.einsum("nci,ij,ncj->nc", offsets, precision, offsets)
    actual = head.compute_logits(torch.tensor(rows[:20], dtype=torch.float32))[0].detach().numpy()[:, :3]
    np.testing.assert_allclose(actual - actual[:, :1], expected - expected[:, :1], atol=1e-3)


def test_known_classes_are_accepted_and_others_rejected():
    head, _ = fit_head(np.arange(600) % 4, np.ones(600), 50)

    def classify(class_id, probabilities):
        return head(draw_examples(np.full(200, class_id), 1), make_logits(probabilities, 200)).detach()

    for class_id in range(3):
        assert classify(class_id, {"Dog": 0.5})[:, class_id].min() > 0.5
    assert classify(3, {"Dog": 0.5}).max() < 0.1
    assert (classify(4, {"Dog": 0.5}).amax(1) > 0.5).float().mean() < 0.1  # a sound that training never had
    assert classify(0, {"Speech": 0.9}).max() < 0.01  # a known embedding with another profile


def test_other_sounds_on_both_sides_of_a_class_are_rejected():
    """Their common mean is that of the class, so one cluster could not separate them from it."""
    head, offset = ClassHead(1, SIZE), draw_examples([1], 2) - draw_examples([0], 3)
    signs = torch.tensor(np.random.default_rng(0).integers(-1, 2, size=(600, 1)))
    embeddings = draw_examples(np.zeros(600, int), 0) + signs * offset
    weights = SOUND_WEIGHT * torch.eye(2)[signs[:, 0].abs()]  # each row is an entire sound
    for rows, row_weights in zip(embeddings.split(20), weights.split(20), strict=True):
        head.add_examples(rows, make_logits({}, 20), row_weights)
    for sign in (-1, 0, 1):
        logits, _ = head.compute_logits(draw_examples(np.zeros(200, int), 1) + sign * offset)
        assert (logits.argmax(1) == abs(sign)).float().mean() > 0.9, sign


@pytest.mark.parametrize("name", ["Speech", "Music"])
def test_clear_speech_or_music_is_rejected_unless_class_sounds_like_it(name):
    head, class_ids = ClassHead(2, SIZE), np.arange(600) % 3
    class_profiles = {"Sneeze": 0.8, name: 0.1}, {name: 0.8}, {}
    logits = torch.cat([make_logits(class_profiles[class_id]) for class_id in class_ids])
    head.add_examples(draw_examples(class_ids, 0), logits, torch.eye(3)[class_ids])
    sneeze, exempt = head(draw_examples(np.arange(2), 1), make_logits({"Sneeze": 0.8, name: 0.8}, 2)).diagonal()
    assert sneeze < 0.05
    assert exempt > 0.5


def test_class_without_examples_is_never_reported():
    head, rows = fit_head(np.tile([0, 1, 3], 50), np.ones(150), 50)
    probabilities = head(torch.cat([torch.tensor(rows).float(), torch.zeros(1, SIZE)]), make_logits({"Dog": 0.5}, 151))
    assert probabilities.isfinite().all()
    assert probabilities[:, 2].max() < 1e-6


@pytest.mark.parametrize(
    ("probabilities", "expected"),
    [
        ({"Animal": 0.8, "Domestic animals, pets": 0.75, "Dog": 0.7, "Bark": 0.2}, "Dog"),
        ({"Animal": 0.8, "Dog": 0.7, "Bark": 0.6}, "Bark"),
        ({"Inside, small room": 0.9, "Cough": 0.3}, "Cough"),
        ({"Music": 0.95, "Pop music": 0.9}, "Music"),
        ({"Music": 0.9, "Musical instrument": 0.7, "Guitar": 0.6}, "Guitar"),
        ({"Speech": 0.9, "Narration, monologue": 0.5}, "Speech"),
        ({"Music": 0.35, "Helicopter": 0.2}, "Helicopter"),
        ({"Silence": 0.9, "Rain": 0.05}, "sound"),
    ],
)
def test_one_useful_label_is_chosen(probabilities, expected):
    head = AudioSetHead()
    (row,) = head(None, make_logits(probabilities))
    assert row.sum() == 1
    assert head.classes[row.argmax()] == expected


@pytest.mark.parametrize(
    ("probabilities", "expected"),
    [
        ({"Bark": 0.3, "Animal": 0.99}, [0]),
        ({"Rain": 0.05}, [2]),
        ({"Rain": 0.01, "Speech": 0.95}, []),
        ({}, []),
    ],
)
def test_map_reports_only_its_classes(probabilities, expected, tmp_path):
    (tmp_path / "map.csv").write_text("from,to\nDog,0\nBark,0\nRain,2\n")
    head = MappedHead(read_audioset_map(tmp_path / "map.csv"), make_unfolded_network())
    assert np.flatnonzero(head(None, make_logits(probabilities))[0] > 0.5).tolist() == expected
