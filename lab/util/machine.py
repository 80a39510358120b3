"""What this process may use of the machine, which in a container is less than the machine has."""

import ctypes
import gc
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
_MALLOC_THRESHOLDS = {-3: 32 * 2**20, -1: 256 * 2**20}  # M_MMAP_THRESHOLD, at its highest, and M_TRIM_THRESHOLD
_USUAL_OPEN_FILES = 1024
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")


def usable_cores() -> int:
    """The cores that both the affinity mask and the cgroup's quota allow; at least one."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _cgroup_folders("cpu"):
        quota = _numbers(folder / "cpu.max") or _numbers(folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us")
        if len(quota) == 2:
            cores = min(cores, quota[0] // quota[1])
    return max(cores, 1)


def available_memory() -> int:
    """The bytes that this process could still take, within the machine's memory and the cgroup's limit."""
    import psutil

    available = psutil.virtual_memory().available
    for folder in _cgroup_folders("memory"):
        version_2 = _numbers(folder / "memory.max", folder / "memory.current")
        if figures := version_2 or _numbers(folder / "memory.limit_in_bytes", folder / "memory.usage_in_bytes"):
            limit, used = figures
            available = min(available, limit - used + _file_cache(folder))
    return max(available, 0)


def limit_threads(count: int) -> None:
    """Hold torch, BLAS and OpenCV to `count` threads, whether they are loaded already or only later."""
    from threadpoolctl import threadpool_limits

    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(count)))
    threadpool_limits(count)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(count)
    if cv2 := sys.modules.get("cv2"):
        cv2.setNumThreads(count)


@contextmanager
def preserved_threads() -> Iterator[None]:
    """Undo whatever `limit_threads` does in the block. A library first loaded in it gets as many as torch had."""
    from threadpoolctl import threadpool_limits

    with ExitStack() as undo:
        for variable in _THREAD_VARIABLES:
            if variable in os.environ:
                undo.callback(os.environ.update, {variable: os.environ[variable]})
            else:
                undo.callback(os.environ.pop, variable, None)
        undo.enter_context(threadpool_limits())
        if cv2 := sys.modules.get("cv2"):
            undo.callback(cv2.setNumThreads, cv2.getNumThreads())
        torch = sys.modules.get("torch")
        undo.callback(limit_threads, torch.get_num_threads() if torch else usable_cores())
        yield


def tune_own_process() -> None:
    """For the lab's own processes, before they load NumPy and torch."""
    limit_threads(1)
    gc.set_threshold(50_000, 20, 20)  # at the default, collecting takes a tenth of the time to import torch
    # By default torch's idle threads spin for milliseconds, on the cores that environments' workers then need.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    # By default glibc gives large tensors back to the system, and each update faults their pages in again.
    if platform.libc_ver()[0] == "glibc":
        for option, size in _MALLOC_THRESHOLDS.items():
            ctypes.CDLL(None).mallopt(option, size)


def allow_open_files(count: int) -> None:
    """Let this process hold `count` files open beside its usual ones, as far as the system's hard limit allows."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < (wanted := count + _USUAL_OPEN_FILES):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))


def is_amd() -> bool:
    return "AuthenticAMD" in _text(Path("/proc/cpuinfo"))


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """This process's cgroup and all above it, since each may set a limit; in both versions' layouts."""
    for line in _text(_OWN_CGROUPS).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            yield from (_CGROUP_ROOT / (controllers and controller) / level for level in (own, *own.parents))


def _file_cache(folder: Path) -> int:
    """Cached files count as used, but the kernel gives them up on demand."""
    figures = dict(line.split() for line in _text(folder / "memory.stat").splitlines())
    return sum(int(figures.get(f"total_{key}", figures.get(key, 0))) for key in ("inactive_file", "active_file"))


def _numbers(*files: Path) -> list[int]:
    """The numbers in these files; none if a file is missing or says that there is no limit."""
    contents = [_text(file).split() for file in files]
    words = [word for content in contents for word in content]
    return [int(word) for word in words] if all(contents) and all(map(str.isdigit, words)) else []


def _text(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""
