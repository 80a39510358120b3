import os

import pytest


def pytest_configure():
    # Tests run two at a time, and their results must not depend on the machine's number of cores.
    for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it on import, and otherwise reports to its makers


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
