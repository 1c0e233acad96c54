"""Thread and allocator settings that must be imported before torch.

By default an idle OpenMP thread spins for milliseconds. Under CPU contention, such as a second
experiment, the threads then block each other and a step takes tens of times longer. Settings that
can be applied after torch has loaded are in models/device.py.
"""

import os

os.environ.setdefault("GOMP_SPINCOUNT", "3000")
# Allocate large tensors on huge pages, where Linux provides them only through madvise.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
