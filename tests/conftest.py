import gc
import os

import pytest

from tests.slow import is_slow


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: listed in tests/slow.py, and left out by `make test-fast`")
    # Tests run two at a time, and their results must not depend on the machine's number of cores.
    for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it on import, and otherwise reports to its makers
    gc.set_threshold(50_000, 20, 20)  # as in the lab's own processes


def pytest_itemcollected(item):
    if is_slow(item.path, item.originalname):
        item.add_marker("slow")


def pytest_collection_finish():
    gc.freeze()  # spares each later garbage collection a walk over all that was imported


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
