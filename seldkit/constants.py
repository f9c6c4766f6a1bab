"""The field's constants and format names. Free of NumPy, so that the command line can list choices at no cost."""

import os
from collections.abc import Mapping
from enum import StrEnum
from typing import Any, Literal

SAMPLE_RATE = 24_000
"""The sample rate in Hz at which the models work."""

FRAME_RATE = 10
"""Label frames per second."""

SAMPLES_PER_FRAME = SAMPLE_RATE // FRAME_RATE
"""Samples in one label frame, at `SAMPLE_RATE`."""

FIELD_OF_VIEW = 100
"""Degrees across the image of the DCASE 2025 set, with azimuth 0 in its center."""

MICROPHONE_FILE = "microphone.toml"
"""The file that specifies the microphone of the recordings in its directory."""

ModelName = Literal["equinet", "sseldnet", "crnn10", "sourcenet", "custom"]
FeatureName = Literal["mel-intensity", "gcc-phat", "salsa-lite"]
SizeName = Literal["small", "large"]


class FormatName(StrEnum):
    """The names of the built-in formats in `spatial/formats.py`, which say what the channels of a recording mean."""

    FOA = "foa"
    MIC = "mic"
    MIC_AND_FOA = "mic+foa"
    FUMA = "fuma"
    N3D = "n3d"
    AMBIX = "ambix"
    STEREO = "stereo"
    AFORMAT = "aformat"
    RESPEAKER4 = "respeaker4"
    RESPEAKER6 = "respeaker6"
    EM32 = "em32"


FormatSource = FormatName | str | os.PathLike[str] | Mapping[str, Any]
"""A built-in name, the path of a CSV, TOML or SOFA file that describes a microphone, or a `Format.description`."""


class LayoutName(StrEnum):
    """The meanings that the columns of a label file without a header can have."""

    POLAR = "polar"
    CART = "cart"
    POLAR_DIST_CM = "polar_dist_cm"
    POLAR_DIST_M = "polar_dist_m"
    CART_DIST_CM = "cart_dist_cm"
    CART_DIST_M = "cart_dist_m"
    STEREO = "stereo"
    SHORT = "short"
    SHORT_20MS = "short_20ms"
    SHORT_CART = "short_cart"
    SHORT_DIST_CM = "short_dist_cm"
    SHORT_DIST_M = "short_dist_m"
