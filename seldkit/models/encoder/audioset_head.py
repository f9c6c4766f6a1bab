"""Classification without training, from the encoder's own AudioSet outputs.

A head maps embeddings and AudioSet logits to the probability of each of its `classes`, (..., classes).
"""

import numpy as np
import torch
from torch import Tensor, nn

from seldkit.labels.audioset import AudioSetMap, get_ancestor_matrix, get_audioset_names, get_reportable_mask
from seldkit.models.encoder.efficientat import EfficientAT
from seldkit.models.encoder.spectrogram import MEL_COUNT
from seldkit.models.features.stft import register_constants
from seldkit.util.types import Floats

UNKNOWN_CLASS = "sound"
MIN_PROBABILITY = 0.15  # of a class that is reported without a map
DEPTH_BONUS = 1.4  # the factor by which a class's probability may be below its parent's, and still be preferred
# Music and speech are each in half of AudioSet's clips, so the encoder gives any unfamiliar sound some of both.
COMMON_LOGIT_OFFSET = -1.5

MAP_SHARPNESS = 2.0  # the inverse temperature of the choice among the mapped classes, and of their rejection
# A mapped class needs one of these two. They are low, since a rare class has low outputs even where it is present.
MIN_EVIDENCE, MIN_MAPPED_LOGIT = 2.0, -4.0  # its logit relative to its prior, and its logit
MAX_UNMAPPED_MARGIN = 6.0  # by which the logit of an unrelated class may exceed that of a mapped one


class AudioSetHead(nn.Module):
    """Chooses the most specific likely class that names a source, or else UNKNOWN_CLASS."""

    offsets: Tensor
    bonuses: Tensor  # 0 for a class that is never reported

    def __init__(self) -> None:
        super().__init__()
        self.classes = (UNKNOWN_CLASS, *get_audioset_names())
        bonuses = get_reportable_mask() * DEPTH_BONUS ** get_ancestor_matrix().sum(1)
        register_constants(self, offsets=_make_common_offsets(), bonuses=bonuses)

    def forward(self, embeddings: Tensor, audioset_logits: Tensor) -> Tensor:
        probabilities = (audioset_logits + self.offsets).sigmoid()
        scores = probabilities * (probabilities > MIN_PROBABILITY) * self.bonuses
        best = nn.functional.pad(scores, (1, 0), value=1e-9).argmax(-1)
        return nn.functional.one_hot(best, len(self.classes)).to(scores.dtype)


class MappedHead(nn.Module):
    """Chooses among the classes of a map, and rejects a sound that an unrelated AudioSet class fits far better."""

    members: Tensor  # the AudioSet indices of each class, repeated to one length, (classes, most members)
    empty_offsets: Tensor  # excludes a class without members, which a map with class numbers may have
    unrelated_offsets: Tensor  # excludes the mapped classes, their ancestors and their descendants
    prior_logits: Tensor

    def __init__(self, class_map: AudioSetMap, encoder: EfficientAT) -> None:
        super().__init__()
        (self.classes, membership), ancestors = class_map, get_ancestor_matrix()
        is_mapped = membership.any(0)
        is_related = is_mapped | ancestors[is_mapped].any(0) | ancestors[:, is_mapped].any(1)
        members = [np.resize(np.flatnonzero(row), membership.sum(1).max()) for row in membership]
        self.register_buffer("members", torch.tensor(np.array(members)), persistent=False)
        register_constants(
            self,
            empty_offsets=np.where(membership.any(1), 0, -1e4),
            unrelated_offsets=np.where(get_reportable_mask() & ~is_related, _make_common_offsets(), -1e4),
            prior_logits=_estimate_prior_logits(encoder).numpy(),
        )

    def forward(self, embeddings: Tensor, audioset_logits: Tensor) -> Tensor:
        logits, evidence = (
            values[..., self.members].amax(-1) + self.empty_offsets
            for values in (audioset_logits, audioset_logits - self.prior_logits)
        )
        unrelated = (audioset_logits + self.unrelated_offsets).amax(-1, keepdim=True)
        presence = torch.maximum(evidence - MIN_EVIDENCE, logits - MIN_MAPPED_LOGIT)
        margin = torch.minimum(presence, logits - unrelated + MAX_UNMAPPED_MARGIN)
        return (MAP_SHARPNESS * evidence).softmax(-1) * (MAP_SHARPNESS * margin).sigmoid()


def _make_common_offsets() -> Floats:
    names = get_audioset_names()
    return COMMON_LOGIT_OFFSET * (np.isin(names, ["Music", "Speech"]) | get_ancestor_matrix()[:, names.index("Speech")])


@torch.no_grad()
def _estimate_prior_logits(encoder: EfficientAT) -> Tensor:
    """The mean logits for random spectrograms. Without them, a class that is common in AudioSet wins too often."""
    generator, shape = torch.Generator().manual_seed(0), (MEL_COUNT, 200)
    envelopes = nn.functional.interpolate(torch.randn(16, 1, 12, 10, generator=generator), shape, mode="bilinear")
    spectrograms = 0.1 + 0.35 * envelopes + 0.15 * torch.randn(16, 1, *shape, generator=generator)
    return encoder.classify(encoder(spectrograms).mean(1)).mean(0)
