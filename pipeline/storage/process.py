"""Process-wide tuning of memory allocation and start-up time."""

import ctypes
import gc
import platform
import sys
from collections.abc import Callable
from importlib.abc import MetaPathFinder

from pipeline.errors import run_main

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def retain_freed_memory(max_bytes: int) -> None:
    """Let glibc keep up to `max_bytes` of freed memory.

    By default it returns large blocks to the kernel at once, and faulting those pages in again
    costs up to a third of the work done on them.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, max_bytes)


class _PandasImportBlocker(MetaPathFinder):
    def find_spec(self, fullname: str, path: object = None, target: object = None) -> None:
        if fullname == "pandas":
            raise ModuleNotFoundError("This stage blocks pandas. To allow it, use `run_main`.")


def run_without_pandas(main: Callable[[], object]) -> None:
    """Call `run_main(main)` with the import of pandas blocked, and the allocator tuned.

    pyarrow imports pandas if it can, which takes longer than a stage does on a small corpus.
    """
    sys.meta_path.insert(0, _PandasImportBlocker())
    retain_freed_memory(128 << 20)
    gc.freeze()  # otherwise each full collection traverses all imported modules
    run_main(main)
