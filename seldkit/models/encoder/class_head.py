"""The classifier for the user's classes, which rejects sounds of no class.

Its core is linear discriminant analysis (LDA) of the encoder's embeddings, with a few clusters for all other sounds.
That needs only running means and a covariance, so one pass over the data gives the exact solution, also for a few
clips. A linear layer that learns by gradient descent corrects it.

The other sounds of training are few, so a sound must also resemble its class in two ways that need no negatives: by
the angle to the class mean after whitening, and by its profile of AudioSet probabilities. Clear speech or music is
rejected, except for a class that sounds like it.
"""

import math

import torch
from torch import Tensor, distributed, nn

from seldkit.labels.audioset import get_audioset_names
from seldkit.models.base import compute_log_sigmoid
from seldkit.models.encoder.efficientat import AUDIOSET_CLASS_COUNT

CLUSTER_COUNT = 8  # of the other sounds, so that one which is frequent at a site gets its own
SOUND_WEIGHT = 10  # the typical total weight of the frames of one sound, which are not independent
SAME_SOUND_COSINE = 0.9  # between the whitened embeddings of two frames
SHRINKAGE = 0.3  # of the covariance toward its diagonal
LDA_SCALE = 0.3  # of its logits, which are overconfident because embeddings are not Gaussian
CORRECTION_SCALE = 0.1  # of the whitened embedding at the input of the learned layer
UNSEEN_LOGIT = -1e4  # of a class that has had no example
OTHER_LOG_PRIOR = math.log(2 / CLUSTER_COUNT)  # of each cluster, so that together they are as likely as two classes

# The similarity at which a gate is half open, and the width of its transition. A class's examples average 1.
ANGLE_GATE, PROFILE_GATE = (0.33, 0.08), (0.6, 0.05)

# The most frequent other sounds, which training lacks and the encoder knows best. A sound is rejected above this logit.
VETO_LOGITS, VETO_WIDTH = {"Speech": -0.4, "Music": 0.0}, 0.25
EXEMPT_PROFILE, EXEMPT_SLOPE = (
    0.35,
    25,
)  # that logit rises for a class whose own profile has more of the sound than this


class _ClassStatistics(nn.Module):
    """Running means, and the learned layer, for classes or for clusters, which are the first axis of every tensor."""

    total_weight: Tensor  # (classes,)
    mean: Tensor  # of the embeddings and then the profiles, (classes, embedding_size + AUDIOSET_CLASS_COUNT)

    def __init__(self, class_count: int, embedding_size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(class_count, embedding_size))
        self.bias = nn.Parameter(torch.zeros(class_count))
        self.register_buffer("total_weight", torch.zeros(class_count))
        self.register_buffer("mean", torch.zeros(class_count, embedding_size + AUDIOSET_CLASS_COUNT))


class ClassHead(nn.Module):
    """In shapes, "classes + 1" ends with the class of all other sounds."""

    scatter: Tensor  # the weighted sum of the outer products of the embeddings' deviations from their class means
    scatter_weight: Tensor  # the sum of its weights, which includes classes that fine-tuning has dropped
    whitening: Tensor  # of the shrunk covariance
    noise_power: Tensor  # the mean squared norm of a whitened deviation

    def __init__(self, class_count: int, embedding_size: int) -> None:
        super().__init__()
        self.known = _ClassStatistics(class_count, embedding_size)
        self.other = _ClassStatistics(CLUSTER_COUNT, embedding_size)
        self.veto_logits = {get_audioset_names().index(name): logit for name, logit in VETO_LOGITS.items()}
        self.register_buffer("scatter", torch.zeros(embedding_size, embedding_size))
        self.register_buffer("scatter_weight", torch.zeros(()))
        self.register_buffer("whitening", torch.eye(embedding_size))
        self.register_buffer("noise_power", torch.ones(()))

    def forward(self, embeddings: Tensor, audioset_logits: Tensor) -> Tensor:
        """The probability of each class, (..., classes)."""
        logits, angle_similarity = self.compute_logits(embeddings)
        profiles = self.known.mean[:, len(self.scatter) :]
        profile_similarity = _compute_profiles(audioset_logits) @ profiles.T / (profiles.square().sum(1) + 1e-9)
        probabilities = logits.softmax(-1)[..., :-1]
        for similarity, (center, width) in (angle_similarity, ANGLE_GATE), (profile_similarity, PROFILE_GATE):
            probabilities = probabilities * compute_log_sigmoid((similarity - center) / width).exp()
        for index, veto_logit in self.veto_logits.items():
            limits = veto_logit + EXEMPT_SLOPE * (profiles[:, index] - EXEMPT_PROFILE).relu()
            margins = limits - audioset_logits[..., index, None]
            probabilities = probabilities * compute_log_sigmoid(margins / VETO_WIDTH).exp()
        return probabilities

    def compute_logits(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """The logits (..., classes + 1), and the cosine with each class mean over its expected value (..., classes)."""
        is_seen, means = self._join("total_weight") > 0, self._join("mean")[:, : len(self.scatter)]
        class_count = len(self.known.mean)
        center_weights = is_seen * torch.where(
            torch.arange(len(means), device=means.device) < class_count, 1, 1 / CLUSTER_COUNT
        )
        center = center_weights @ means / (center_weights.sum() + 1e-9)
        whitened, means = (embeddings - center) @ self.whitening, (means - center) @ self.whitening
        products, mean_powers = whitened @ means.T, means.square().sum(1) + 1e-9
        corrections = nn.functional.linear(CORRECTION_SCALE * whitened, self._join("weight"), self._join("bias"))
        logits = torch.where(is_seen, LDA_SCALE * (products - mean_powers / 2) + corrections, UNSEEN_LOGIT)
        norms = (whitened.square().sum(-1, keepdim=True) + 1e-9).sqrt()
        similarity = products / norms * (mean_powers + self.noise_power).sqrt() / mean_powers
        known, other = logits.split([class_count, CLUSTER_COUNT], dim=-1)
        other = other.logsumexp(-1, keepdim=True) + OTHER_LOG_PRIOR
        return torch.cat([known, other], dim=-1), similarity[..., :class_count]

    @torch.no_grad()
    def add_examples(self, embeddings: Tensor, audioset_logits: Tensor, weights: Tensor) -> None:
        """Update the statistics with rows of `embeddings`, each with `weights` (rows, classes + 1) for its classes."""
        size, old_means, totals = len(self.scatter), self._join("mean"), self._join("total_weight")
        weights = torch.cat([weights[:, :-1], self._assign_clusters(embeddings, weights[:, -1:])], dim=1)
        values = torch.cat([embeddings, _compute_profiles(audioset_logits)], dim=1)
        added = _sum_over_ranks(weights.sum(0))
        totals = totals + added
        means = old_means + (_sum_over_ranks(weights.T @ values) - added[:, None] * old_means) / (
            totals[:, None] + 1e-9
        )
        # Welford's update, which does not lose precision as the sums grow.
        row_weights, class_ids = weights.max(1)
        before, after = (embeddings - centers[class_ids, :size] for centers in (old_means, means))
        self.scatter += _sum_over_ranks((before * row_weights[:, None]).T @ after)
        self.scatter_weight += added.sum()
        for part, rows in (self.known, slice(-CLUSTER_COUNT)), (self.other, slice(-CLUSTER_COUNT, None)):
            part.mean.copy_(means[rows])
            part.total_weight.copy_(totals[rows])

        covariance = (self.scatter + self.scatter.T) / (2 * self.scatter_weight + 1e-9)
        variances = covariance.diagonal()
        shrunk = covariance.lerp(torch.diag(variances + 0.1 * variances.mean() + 1e-9), SHRINKAGE)
        factor, _ = torch.linalg.cholesky_ex(shrunk)
        identity = torch.eye(size, device=factor.device)
        self.whitening.copy_(torch.linalg.solve_triangular(factor, identity, upper=False).T)
        self.noise_power.copy_((covariance @ self.whitening * self.whitening).sum())

    def _assign_clusters(self, embeddings: Tensor, weights: Tensor) -> Tensor:
        """A step of online k-means: `weights` (rows, 1) as (rows, clusters).

        While a cluster is empty, each step only starts one, from the sound that is furthest from the others.
        """
        is_used, whitened = self.other.total_weight > 0, embeddings @ self.whitening
        distances = torch.cdist(whitened, self.other.mean[:, : len(self.scatter)] @ self.whitening).square()
        residuals = torch.where(is_used, distances, distances.max()).amin(1, keepdim=True) * weights
        is_seed = nn.functional.cosine_similarity(whitened, whitened[residuals.argmax(0)]) > SAME_SOUND_COSINE
        # The mean of few sounds is noisy, which adds to every distance and would keep a new cluster from growing.
        distances -= self.noise_power / (self.other.total_weight / SOUND_WEIGHT).clamp(min=1)
        seeded = torch.where(is_seed, is_used.float().argmin(), -1)
        clusters = torch.where(is_used.all(), distances.argmin(1), seeded)
        return weights * (clusters[:, None] == torch.arange(CLUSTER_COUNT, device=weights.device))

    def _join(self, name: str) -> Tensor:
        return torch.cat([getattr(self.known, name), getattr(self.other, name)])


def _compute_profiles(audioset_logits: Tensor) -> Tensor:
    """Unit vectors whose product is the Bhattacharyya coefficient of the AudioSet probabilities."""
    return compute_log_sigmoid(audioset_logits.clamp(min=-30)).softmax(-1).sqrt()


def _sum_over_ranks(values: Tensor) -> Tensor:
    if distributed.is_available() and distributed.is_initialized():
        distributed.all_reduce(values)
    return values
