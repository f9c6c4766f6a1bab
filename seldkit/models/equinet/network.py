"""The learned part of equinet: one network, shared by all beams, for class, direction and distance.

In shapes, "frames" are label frames. `lags` (frames, frames) are the differences of their indices, and
`detection_weights` (batch, beams, frames, classes) are the detached activities, by which frames are averaged.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from seldkit.labels.detections import Detections
from seldkit.models.base import Model, ModelSpec, make_conv_block, make_distance_head, use_full_precision
from seldkit.models.equinet import augmentation, beams
from seldkit.models.equinet.beams import compute_onsets, normalize_vectors, to_center_rays, to_sphere
from seldkit.models.features.sound_field import Field, FoaField, SteeredField
from seldkit.models.features.stft import BAND_COUNT, STFT_FRAMES_PER_LABEL
from seldkit.models.features.tetrahedron import TetrahedronField
from seldkit.models.losses import compute_relative_error
from seldkit.models.options import EquinetOptions
from seldkit.spatial.microphone import Microphone
from seldkit.util.types import Floats

ATTENTION_HEAD_COUNT = 4
KERNEL_SIZE = 15  # frames in the temporal convolutions and in the smoothing of directions
BAND_GROUP_COUNT = 16  # each class attends to the groups of mel bands that give its direction
QUERY_SIZE = 16  # of the queries and keys of that attention
OUTPUTS_PER_CLASS = 4  # a logit and a 3-D correction
CORRECTION_SCALE = 0.2  # of the learned correction that is added to a unit direction

CLASS_AGNOSTIC_MERGE_ANGLE = 28  # degrees; below the default, since no classes separate adjacent sources

CUE_GROUP_COUNT = 4  # groups of mel bands in which the distance cues are measured
CUE_COUNT = 4  # in each group
CUE_TIME_CONSTANT = 15.0  # frames, of the two-sided exponential average of distances
CUE_LEVEL_RANGE = (-1.0, 3.0)  # a bin's weight grows over this range of its log power, relative to its band's mean


class _Size(NamedTuple):
    beam_count: int
    channel_counts: tuple[int, ...]
    width: int
    block_count: int


_SIZES = {"small": _Size(6, (24, 32, 48, 64), 96, 2), "large": _Size(8, (48, 96, 128, 192), 192, 4)}


class _BeamOutputs(NamedTuple):
    """Each beam's estimates (batch, beams, frames, classes, ...), and the beams' azimuths (batch, beams)."""

    logits: Tensor
    coarse_direction: Tensor
    direction: Tensor
    distance: Tensor | None
    azimuths: Tensor


def build_field_front_end(microphone: Microphone, options: EquinetOptions) -> Field:
    if microphone.primary.ambisonic:
        return FoaField(microphone)
    if not options.steered and TetrahedronField.supports_microphone(microphone):
        return TetrahedronField(microphone)
    return SteeredField(microphone, options.recorder)


class Equinet(Model):
    center: Tensor
    class_parameter_names = (*Model.class_parameter_names, "queries.weight", "queries.bias")
    frame_bytes = 300_000  # measured for the large size
    supports_cuda_graph = True
    merge_angle = 40  # degrees within which the directions of two beams are merged

    def __init__(self, spec: ModelSpec) -> None:
        assert isinstance(spec.options, EquinetOptions)
        front_end = build_field_front_end(spec.microphone, spec.options)
        super().__init__(spec, front_end)
        self.is_off_center = any(front_end.center)
        self.register_buffer("center", torch.tensor(front_end.center, dtype=torch.float32), persistent=False)
        self.options, class_count = spec.options, len(spec.classes)
        self.beam_count, channel_counts, width, block_count = _SIZES[spec.options.size]
        # Seeded initialization and stored optimizer states depend on the order of the following parameters.
        kernel_size, stride = (STFT_FRAMES_PER_LABEL + 2, 4), (STFT_FRAMES_PER_LABEL, 2)  # to label frames
        self.stem = make_conv_block(beams.FEATURE_CHANNEL_COUNT, channel_counts[0], kernel_size, stride)
        self.convs = nn.ModuleList(make_conv_block(*pair, (3, 3), (1, 2)) for pair in pairwise(channel_counts))
        self.embed = nn.Linear(channel_counts[-1] * (BAND_COUNT >> len(channel_counts)), width)
        self.blocks = nn.ModuleList(_Block(width) for _ in range(block_count))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, class_count * OUTPUTS_PER_CLASS)
        self.head.bias.data = torch.tensor([-3.5, 0, 0, 0]).repeat(class_count)
        self.head.weight.data.unflatten(0, (-1, OUTPUTS_PER_CLASS))[:, 1:] = 0
        self.queries = nn.Linear(width, class_count * QUERY_SIZE)
        self.keys = nn.Conv2d(channel_counts[1], QUERY_SIZE, 1)
        self.group_keys = nn.Parameter(torch.zeros(BAND_GROUP_COUNT, QUERY_SIZE))
        self.intensity_weights = nn.Conv2d(
            channel_counts[0], 2 * STFT_FRAMES_PER_LABEL, 1
        )  # one per STFT frame and band
        self.log_smoothing = nn.Parameter(-0.4 * (torch.arange(KERNEL_SIZE) - KERNEL_SIZE // 2).abs())
        self.refinement_gain = nn.Parameter(torch.tensor(3.0))  # of bands that agree with the coarse direction
        self.distance_head = make_distance_head(width, class_count) if spec.distance else None
        self.direct_ratio_cue = _DirectRatioCue() if spec.distance else None

    @property
    def window(self) -> int:
        return 2 * super().window  # attention decays with the lag, so longer windows cost no accuracy

    @property
    def tta_rotations(self) -> Floats:
        """The identity and one reflection. Rotations add nothing: yaw is equivariant, and elevation has a prior."""
        symmetries = self.spec.microphone.symmetries
        reflections = np.flatnonzero((np.linalg.det(symmetries) < 0) & (symmetries[:, 2, 2] > 0.99))
        return symmetries[[0, *reflections[:1]]]

    def detect(self, features: Tensor, frame_count: int) -> Detections:
        outputs = self._predict_beams(features)
        by_beam = Detections(outputs.logits.sigmoid(), outputs.direction, outputs.distance)
        tracks = beams.merge_beams(by_beam, self.spec.track_count, self.merge_angle)
        return replace(tracks, direction=to_sphere(tracks.direction, self.center)) if self.is_off_center else tracks

    def compute_loss(self, features: Tensor, targets: Detections) -> Tensor:
        with use_full_precision(features):
            field, targets = self.prepare_batch(features, targets)
        outputs = self._predict_beams(field)
        sources, mask = beams.assign_targets(targets, outputs.azimuths)
        active = sources.activity
        detection = nn.functional.binary_cross_entropy_with_logits(
            outputs.logits, active, mask.float(), reduction="sum"
        )
        coarse_error, refined_error = (  # chord lengths on the unit sphere
            (2 - 2 * (estimate * sources.direction).sum(-1)).clamp(min=1e-4).sqrt()
            for estimate in (outputs.coarse_direction, outputs.direction)
        )
        errors = 0.5 * coarse_error + 1.5 * refined_error
        if outputs.distance is not None and sources.distance is not None:
            errors = errors + compute_relative_error(outputs.distance, sources.distance)
        return detection / (active.shape[0] * active.shape[2]) + (errors * active).sum() / (active.sum() + 1)

    def prepare_batch(self, field: Tensor, targets: Detections) -> tuple[Tensor, Detections]:
        """Make the target directions relative to the field's center and, in training mode, augment the batch."""
        if self.is_off_center:
            targets = replace(targets, direction=to_center_rays(targets.direction, self.center))
        if not self.training:
            return field, targets
        options = self.options
        if options.jitter:
            field, targets = augmentation.jitter_field(field, targets, options.jitter)
        if options.recorder:
            field = augmentation.tilt_spectrum(field, options.recorder)
        if options.mix and len(field) > 1:
            field, targets = augmentation.mix_examples(field, targets, options.mix)
        if options.recorder:  # after mixing, since one device records both examples
            field = augmentation.add_background(field, options.recorder)
            field = augmentation.add_device_degradation(field, options.recorder, self.spec.microphone.primary.ambisonic)
        return field, targets

    def _predict_beams(self, field: Tensor) -> _BeamOutputs:
        powers, intensity, axis = beams.normalize_field(field)
        azimuths = beams.choose_beam_azimuths(intensity, self.beam_count, randomize=self.training)
        is_autocast = field.device.type != "meta" and torch.is_autocast_enabled(field.device.type)
        dtype = torch.bfloat16 if is_autocast else field.dtype

        def split_beams(activations: Tensor) -> Tensor:  # to (batch, beams, frames, bands, channels)
            return activations.permute(0, 2, 3, 1).unflatten(0, azimuths.shape)

        layers = [self.stem(beams.compute_feature_channels(field, powers, intensity, axis, azimuths, dtype))]
        for conv in self.convs:
            layers.append(conv(layers[-1]))

        hidden = self.embed(split_beams(layers[-1]).flatten(3))
        frames = torch.arange(hidden.shape[2], device=field.device)
        lags = frames[:, None] - frames
        lag_penalty = lags.abs() * (0.2 * 0.5 ** torch.arange(ATTENTION_HEAD_COUNT, device=field.device))[:, None, None]
        for block in self.blocks:
            hidden = block(hidden, lag_penalty)
        hidden = self.norm(hidden)

        logits, radial, tangential, up = self.head(hidden).float().unflatten(-1, (-1, OUTPUTS_PER_CLASS)).unbind(-1)
        corrections = CORRECTION_SCALE * torch.stack([*beams.to_beam_axes(radial, tangential, -azimuths), up], dim=-1)
        queries, keys = self.queries(hidden).unflatten(-1, (-1, QUERY_SIZE)), split_beams(self.keys(layers[1]))
        band_scores = (queries @ (keys + self.group_keys.to(keys.dtype)).mT).float() / QUERY_SIZE**0.5
        intensity_weights = split_beams(self.intensity_weights(layers[0])).float().sigmoid()
        class_term = None if self.distance_head is None else self.distance_head(hidden).float()
        with use_full_precision(field):
            detection_weights, weighted, distance = logits.detach().sigmoid() + 1e-3, intensity, None
            if self.options.onset_weight:
                weighted = intensity * (1 + self.options.onset_weight * compute_onsets(powers))
            vectors = _pool_intensity(weighted, intensity_weights)
            coarse, refined = self._estimate_directions(vectors, band_scores, detection_weights, lags)
            # The correction separates sources that occupy the same bands, and gives each class an elevation prior.
            direction = normalize_vectors(refined + corrections)
            if class_term is not None and self.direct_ratio_cue is not None:
                cue_term = self.direct_ratio_cue(powers, intensity, direction, detection_weights, lags)
                distance = (_average_over_time(class_term[..., None], detection_weights, lags)[..., 0] + cue_term).exp()
        return _BeamOutputs(logits, coarse, direction, distance, azimuths)

    def _estimate_directions(
        self, vectors: Tensor, band_scores: Tensor, detection_weights: Tensor, lags: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each class's coarse and refined direction: weighted sums of intensity `vectors`, and so equivariant."""
        taps = torch.arange(KERNEL_SIZE, device=lags.device) - KERNEL_SIZE // 2
        smoothing = ((lags[..., None] == taps) * self.log_smoothing.exp()).sum(-1)

        def sum_vectors(scores: Tensor) -> Tensor:
            sums = detection_weights[..., None] * (scores.softmax(-1) @ vectors)
            return normalize_vectors((smoothing @ sums.flatten(3)).view_as(sums))

        coarse = sum_vectors(band_scores)
        return coarse, sum_vectors(band_scores + coarse @ (self.refinement_gain * normalize_vectors(vectors)).mT)


class _Block(nn.Module):
    """Mixes information between beams, then along time: by convolution at short range and by attention at long."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.beam_mixing = nn.Linear(width, width)
        self.temporal_conv = nn.Conv2d(width, width, (KERNEL_SIZE, 1), padding=(KERNEL_SIZE // 2, 0), groups=width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width)
        )
        self.qkv_projection = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.output_projection = nn.Linear(width, width)

    def forward(self, hidden: Tensor, lag_penalty: Tensor) -> Tensor:
        """`hidden` is (batch, beams, frames, width). `lag_penalty` (heads, frames, frames) lowers attention scores."""
        flat = (hidden + self.beam_mixing(hidden.amax(1, keepdim=True))).flatten(0, 1)
        flat = flat + self.feed_forward(flat + self.temporal_conv(flat.mT[..., None]).squeeze(-1).mT)
        projected = self.qkv_projection(flat).unflatten(-1, (3, ATTENTION_HEAD_COUNT, -1))
        queries, keys, values = projected.permute(2, 0, 3, 1, 4)
        attention = (queries * queries.shape[-1] ** -0.5 @ keys.mT - lag_penalty.to(keys.dtype)).softmax(-1)
        return (flat + self.output_projection((attention @ values).transpose(1, 2).flatten(2))).view_as(hidden)


class _DirectRatioCue(nn.Module):
    """The term of the log distance that follows from the direct-to-reverberant ratio. All classes use one network."""

    def __init__(self) -> None:
        super().__init__()
        self.hidden, self.output = nn.Linear(CUE_GROUP_COUNT * CUE_COUNT, 32), nn.Linear(32, 1, bias=False)
        nn.init.zeros_(self.output.weight)

    def forward(
        self, powers: Tensor, intensity: Tensor, direction: Tensor, detection_weights: Tensor, lags: Tensor
    ) -> Tensor:
        """The term (batch, beams, frames, classes) for sources in `direction`."""
        with torch.no_grad():
            sums = _average_over_time(_sum_cues(powers, intensity, direction), detection_weights, lags)
            sums = sums.unflatten(-1, (CUE_GROUP_COUNT, -1))
            cues = (sums[..., 1:] / (sums[..., :1] + 1e-9)).flatten(-2)
        return self.output(nn.functional.silu(self.hidden(6 * (cues - 0.5))))[..., 0]


def _pool_intensity(intensity: Tensor, weights: Tensor) -> Tensor:
    """The mean intensity with each beam's `weights`, (batch, beams, frames, BAND_GROUP_COUNT, 3)."""
    batch_size, beam_count, frame_count = weights.shape[:3]
    bins = intensity.unflatten(2, (frame_count, STFT_FRAMES_PER_LABEL)).permute(0, 2, 4, 3, 1)
    bins = bins.reshape(batch_size, frame_count, BAND_GROUP_COUNT, -1, 3)
    weights = weights.reshape(batch_size, beam_count, frame_count, BAND_GROUP_COUNT, -1).permute(0, 2, 3, 1, 4)
    return (weights @ bins).permute(0, 3, 1, 2, 4).contiguous() / bins.shape[3]


def _average_over_time(values: Tensor, detection_weights: Tensor, lags: Tensor) -> Tensor:
    """The weighted moving average of `values` (batch, beams, frames, classes, any)."""
    decay, weighted = (-lags.abs() / CUE_TIME_CONSTANT).exp(), detection_weights[..., None] * values
    return (decay @ weighted.flatten(3)).view_as(values) / (decay @ detection_weights)[..., None]


def _sum_cues(powers: Tensor, intensity: Tensor, direction: Tensor) -> Tensor:
    """For each source and group of bands, the total weight of the loud bins that point at it, and their cue sums."""
    logs = powers[:, :1].log()
    loudness = (logs - logs.mean(2, keepdim=True)).clamp(*CUE_LEVEL_RANGE) - CUE_LEVEL_RANGE[0]
    norm, onset = intensity.square().sum(1, keepdim=True).sqrt(), compute_onsets(powers).sqrt()
    cues = loudness * torch.cat([torch.ones_like(norm), norm, norm**4, onset, onset * norm], dim=1)

    def group_bins(channels: Tensor) -> Tensor:  # to (batch, frames, CUE_GROUP_COUNT, bins, channels)
        grouped = channels.unflatten(3, (CUE_GROUP_COUNT, -1)).unflatten(2, (-1, STFT_FRAMES_PER_LABEL))
        return grouped.permute(0, 2, 4, 3, 5, 1).flatten(3, 4)

    sources = direction.transpose(1, 2)  # (batch, frames, beams, classes, 3)
    similarity = (sources.flatten(2, 3)[:, :, None] @ group_bins(intensity).mT).add_(1).square_().square_()
    sums = (similarity @ group_bins(cues)).transpose(2, 3).flatten(3)
    return sums.unflatten(2, sources.shape[2:4]).transpose(1, 2).contiguous()
