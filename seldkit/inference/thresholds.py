"""The `threshold` argument of prediction: one confidence for all classes, or one for each named class."""

import re
from collections.abc import Mapping, Sequence

from seldkit.errors import SeldError, format_option
from seldkit.labels.class_list import ClassList
from seldkit.labels.detections import DecodingConfig
from seldkit.util.text import suggest_spelling

Threshold = float | str | Mapping[int | str, float]
"""A confidence, text such as "0.5,dog=0.7", or confidences by class name or number."""

_NUMBER = r"\s*[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?\s*"
_COMMON_THRESHOLD = re.compile(rf"({_NUMBER})(?:,|$)")
_CLASS_THRESHOLD = re.compile(rf"(.+?)=({_NUMBER})(?:,|$)")  # a name may contain commas


def apply_threshold(decoding: DecodingConfig, threshold: Threshold, classes: Sequence[str]) -> DecodingConfig:
    """`decoding` with the `threshold` argument. A confidence without a class replaces the thresholds of all classes."""
    if isinstance(threshold, str):
        common, pairs = _parse_text(threshold)
    elif isinstance(threshold, Mapping):
        common, pairs = None, [(str(name), value) for name, value in threshold.items()]
    else:
        common, pairs = threshold, []
    if common is not None:
        decoding = DecodingConfig(_validate_confidence(common), decoding.smoothing)
    class_list, values = ClassList(classes), dict[int, float]()
    for name, value in pairs:
        if values.setdefault(_find_class(name, class_list), _validate_confidence(value)) != value:
            raise SeldError(f"{format_option('threshold')} has two values for the class {name!r}; remove one")
    thresholds = decoding.get_thresholds(len(classes))
    thresholds[list(values)] = list(values.values())
    return decoding.replace_thresholds(thresholds)


def _parse_text(text: str) -> tuple[float | None, list[tuple[str, float]]]:
    """The confidence for all classes, if any, and the pairs of class and confidence."""
    common = _COMMON_THRESHOLD.match(text)
    remainder = text[common.end() if common else 0 :]
    if not text or _CLASS_THRESHOLD.sub("", remainder):
        raise SeldError(
            f"{format_option('threshold')} must be P, CLASS=P,... or P,CLASS=P,... where P is a confidence from 0 to 1 "
            f"with a decimal point, got {text!r:.80}"
        )
    pairs = [(name.strip(), float(value)) for name, value in _CLASS_THRESHOLD.findall(remainder)]
    return float(common[1]) if common else None, pairs


def _validate_confidence(confidence: float) -> float:
    if not 0 <= confidence <= 1:
        raise SeldError(f"{format_option('threshold')} must be a confidence from 0 to 1, got {confidence}")
    return confidence


def _find_class(name: str, classes: ClassList) -> int:
    """The index of the class with this name or number."""
    if (index := classes.index_of(name)) is not None:
        return index
    if name.isdecimal() and float(name) < len(classes):
        return int(name)
    hint = f"its numbers are 0 to {len(classes) - 1}" if name.isdecimal() else suggest_spelling(name, classes)
    raise SeldError(f"{format_option('threshold')}: the model has no class {name!r:.80}; {hint}")
