"""Choosing a model's device and precision, and querying free memory."""

import logging
import os
import re
import shutil
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

import torch

from seldkit.errors import SeldError, format_option
from seldkit.models.base import Model, get_memory_format

log = logging.getLogger(__name__)

Device = str | torch.device
INSTALL_HINT = "install a build of PyTorch that suits the GPU and its driver, from https://pytorch.org/get-started"

# Only CUDA's own allocator raises OutOfMemoryError. MPS, cuBLAS, cuFFT and the CPU raise a generic RuntimeError.
_OUT_OF_MEMORY = re.compile("out of memory|ALLOC_FAILED|Invalid buffer size|DefaultCPUAllocator")
CGROUP_ROOT, CGROUP_MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_CGROUP_VERSIONS = (  # version 2, then version 1
    ("", r"(?m)^0::/(.*)", "memory.max", "memory.current", ""),
    ("memory", r":memory:/(.*)", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def choose_device(name: Device | None = None, device_index: int | None = None) -> torch.device:
    """The device `name` or, by default, the first usable CUDA GPU, or else the CPU. MPS is never the default.

    `device_index` restricts this process to one GPU, for distributed training.
    """
    requested = "auto" if name is None else str(name).strip().lower()
    if requested == "auto":
        return _choose_default_device(device_index)
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    if device_index is not None and requested.startswith("cuda"):
        requested = f"cuda:{device_index}"
    device_type, colon, index = requested.partition(":")
    if (colon and not index.isdecimal()) or int(index or 0) >= counts.get(device_type, 0):
        choices = ", ".join(device_type for device_type, count in counts.items() if count)
        raise SeldError(f"there is no device {requested!r} here; choose from {choices}")
    device = torch.device(device_type, int(index)) if index and device_type == "cuda" else torch.device(device_type)
    if device_type == "cuda" and (error := _find_cuda_error(device)):
        raise SeldError(f"{error}, or use {format_option('device', 'cpu')}")
    return device


def use_device(device: torch.device) -> AbstractContextManager[object]:
    """A context in which `device` is the current CUDA device, on which seeding and autocast act."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


@contextmanager
def use_threads(thread_count: int) -> Iterator[None]:
    """A context in which each PyTorch operation on the CPU uses `thread_count` threads."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


def map_examples[Result](job: Callable[[torch.Tensor], Result], batch: torch.Tensor) -> list[Result]:
    """Apply `job` to each example of a CPU `batch`, as a batch of one, on one core each.

    For many small operations that is faster than dividing each one among the cores, and an example fits the cache.
    """
    thread_count = min(torch.get_num_threads(), len(batch))
    is_inference, has_gradients = torch.is_inference_mode_enabled(), torch.is_grad_enabled()
    if thread_count == 1:
        return list(map(job, batch.split(1)))

    def run_job(example: torch.Tensor) -> Result:
        with torch.inference_mode(is_inference), torch.set_grad_enabled(has_gradients):  # both are thread-local
            return job(example)

    with use_threads(1), ThreadPoolExecutor(thread_count) as pool:
        return list(pool.map(run_job, batch.split(1)))


def has_fast_bf16(device: torch.device) -> bool:
    """Whether the hardware supports bfloat16, which is slow to emulate, and SELDKIT_FP32 is not set."""
    if os.environ.get("SELDKIT_FP32", "0") not in ("", "0"):
        return False
    if device.type == "cuda":
        return bool(torch.version.hip) or torch.cuda.get_device_properties(device).major >= 8
    return device.type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def use_mixed_precision(device: torch.device) -> torch.autocast:
    supports_bf16 = has_fast_bf16(device)
    return torch.autocast(device.type if supports_bf16 else "cpu", torch.bfloat16, enabled=supports_bf16)


def is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


@contextmanager
def explain_out_of_memory(hint: str | None = None) -> Iterator[None]:
    """Raise an out-of-memory error as a SeldError that ends with `hint`."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        location = "this machine" if "DefaultCPUAllocator" in str(error) else "the GPU"
        hint = hint or f"close other programs that use it, or choose another {format_option('device')}"
        raise SeldError(f"{location} is out of memory; {hint}") from error


def get_free_memory(device: torch.device) -> float:
    """The bytes available for new tensors, or infinity if the system does not report them."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    limits = [float("inf")]
    with suppress(OSError):
        available = re.findall(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text())
        limits += [1024 * int(kilobytes) for kilobytes in available]
    return min(limits + list(_read_cgroup_free_memory()))


@explain_out_of_memory()
def move_to_device(model: Model, device: torch.device) -> Model:
    """Move `model` to `device`, with its convolutions in that device's memory format."""
    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d):
            module.to(memory_format=get_memory_format(device))
    return model.to(device)


def _choose_default_device(device_index: int | None) -> torch.device:
    gpu_count = torch.cuda.device_count()
    if not gpu_count:
        if torch.backends.mps.is_available():
            log.info("using the CPU; %s uses Apple's GPU, which is untested", format_option("device", "mps"))
        elif not torch.backends.cuda.is_built() and shutil.which("nvidia-smi"):
            log.warning("using the CPU, since this PyTorch was built without CUDA; %s", INSTALL_HINT)
        return torch.device("cpu")
    if device_index is None:
        candidates = [torch.device("cuda"), *(torch.device("cuda", index) for index in range(1, gpu_count))]
    elif device_index < gpu_count:
        candidates = [torch.device("cuda", device_index)]
    else:
        cpu_option = format_option("device", "cpu")
        raise SeldError(f"there are more processes than the {gpu_count} CUDA GPUs; start fewer, or use {cpu_option}")
    errors = []
    for device in candidates:
        error = _find_cuda_error(device)
        if error is None:
            return device
        errors.append(error)
    log.warning("using the CPU, since %s", errors[0])
    return torch.device("cpu")


def _find_cuda_error(device: torch.device) -> str | None:
    """The cause and the remedy if this build of PyTorch cannot use `device`, else None.

    PyTorch lists a GPU even if it has no kernels for it or the driver is too old, so this runs a trial kernel.
    """
    try:
        with warnings.catch_warnings(action="ignore"):  # PyTorch's warnings are long, and repeat the error
            _run_kernel(device)
    except Exception as error:  # the type depends on the build, and on where CUDA's initialization failed
        cause = str(error).strip().partition("\n")[0]
        hint = "close other programs that use it" if "memory" in cause or "busy" in cause else INSTALL_HINT
        return f"PyTorch {torch.__version__} cannot use the GPU ({cause}); {hint}"
    return None


def _run_kernel(device: torch.device) -> None:
    torch.ones(1, device=device).add(1).item()


def _read_cgroup_free_memory() -> Iterator[int]:
    """The bytes left under the limit of this process's cgroup, and of each ancestor. The page cache counts as free."""
    for subdirectory, membership_pattern, limit_file, usage_file, stat_prefix in _CGROUP_VERSIONS:
        cgroup = Path()
        with suppress(OSError, IndexError):
            cgroup = Path(re.findall(membership_pattern, CGROUP_MEMBERSHIP.read_text())[0])
        for directory in (CGROUP_ROOT / subdirectory / ancestor for ancestor in (cgroup, *cgroup.parents)):
            with suppress(OSError, ValueError):  # the limit is "max" if there is none
                limit, usage = (int((directory / name).read_text()) for name in (limit_file, usage_file))
                cached = []
                with suppress(OSError):
                    statistics = (directory / "memory.stat").read_text()
                    cached = re.findall(rf"(?m)^{stat_prefix}(?:in)?active_file (\d+)", statistics)
                yield max(limit - usage + sum(map(int, cached)), 0)
