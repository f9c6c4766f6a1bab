"""Finding the encoder's weights: a file of the user's, or a release of EfficientAT that is downloaded once."""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from seldkit.errors import SeldError, format_option
from seldkit.util.files import StrPath
from seldkit.util.parallel import show_progress

log = logging.getLogger(__name__)


class ReleaseFile(NamedTuple):
    name: str
    byte_count: int
    sha256: str


DEFAULT_ENCODER = "mn04"
RELEASE_URL = "https://github.com/fschmid56/EfficientAT/releases/download/v0.0.1/"
RELEASE_FILES = {
    "mn04": ReleaseFile(
        "mn04_as_mAP_432.pt", 4_066_513, "899a8c6217063f6941793102a2780b3dd788ab11fce468d9cf5f0577c453321c"
    ),
    "mn10": ReleaseFile(
        "mn10_as_mAP_471.pt", 19_708_753, "0bd7dc2443af498c289a2e739f02ebb515d6aa3fd3ab9db539c86123ae368a4e"
    ),
}
CACHE_VARIABLE = "SELDKIT_CACHE"
TIMEOUT_SECONDS = 30  # for the connection, and for each read


def find_encoder_weights(source: StrPath) -> Path:
    """The file that `source` specifies: a path, or a name such as "mn04" or "mn04_as" in any letter case.

    Raises:
        SeldError: There is no such file or name, or the download fails.
    """
    if release := RELEASE_FILES.get(os.fspath(source).lower().removesuffix("_as")):
        return _fetch_release_file(release)
    if not Path(source).is_file():
        raise SeldError(
            f"{source}: no such file or encoder; {format_option('encoder')} must be {', '.join(RELEASE_FILES)} "
            "or the path of an EfficientAT state dict"
        )
    return Path(source)


def _fetch_release_file(release: ReleaseFile) -> Path:
    """The cached file. pooch replaces an existing one only after it has verified the download."""
    import pooch

    url = RELEASE_URL + release.name
    path = Path(os.environ.get(CACHE_VARIABLE) or pooch.os_cache("seldkit")).expanduser().absolute() / release.name
    pooch_log, note = pooch.get_logger(), ""
    log_level = pooch_log.level
    pooch_log.setLevel(logging.WARNING)  # it has its own handler, which ignores seldkit's logging configuration
    try:
        if path.is_file():
            if pooch.file_hash(path) == release.sha256:
                return path
            note = ", in place of the file there, which has another checksum"
        log.info("downloading %s (%.0f MB) to %s%s", url, release.byte_count / 1e6, path, note)
        with show_progress("downloading") as update_bar, ExitStack() as responses:
            progress = _DownloadProgress(update_bar, release.byte_count)
            # pooch leaves the socket of a failed response open.
            hooks = {"response": lambda response, **options: responses.enter_context(response)}
            downloader = pooch.HTTPDownloader(progress, timeout=TIMEOUT_SECONDS, hooks=hooks)
            pooch.retrieve(url, release.sha256, path.name, path.parent, downloader=downloader)
    except (OSError, ValueError) as error:  # requests raises the former, and pooch the latter for a wrong checksum
        raise SeldError(
            f"cannot download {url} ({_describe_error(error)}); get it elsewhere and save it as {path}{note}. "
            f"Its SHA-256 must be {release.sha256}; {CACHE_VARIABLE} sets another directory"
        ) from error
    finally:
        pooch_log.setLevel(log_level)
    return path


def _describe_error(error: Exception) -> str:
    if not isinstance(error, OSError):
        return "the received file has another checksum"
    if (response := getattr(error, "response", None)) is not None:
        return f"HTTP status {response.status_code}"
    return error.strerror or type(error).__name__  # the text of a connection error is a nested repr


@dataclass
class _DownloadProgress:
    """The part of tqdm's interface that pooch calls."""

    update_bar: Callable[[float], None]
    expected_bytes: int
    received_bytes: int = 0

    def update(self, byte_count: int) -> None:
        self.received_bytes += byte_count
        self.update_bar(min(self.received_bytes / self.expected_bytes, 1))

    def reset(self) -> None:
        """pooch calls this before its last update. The bar stays complete."""

    def close(self) -> None:
        """`show_progress` removes the bar."""
