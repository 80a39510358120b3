"""Draw valid specs. Each must resolve to itself, extend to the bits of a whole run, and export as it acts.

A spec that fails is printed with as few of its options as still fail. Spec N is the same in every draw.
"""

import argparse
import json
import logging
import os
import sys
import tempfile
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it on import
sys.path.append(str(Path(__file__).parents[1]))

from tests.drawn_specs import Drawn, check, draw_spec
from tests.experiment.support import skip_analysis


def fault_of(drawn: Drawn, export: bool) -> str | None:
    with tempfile.TemporaryDirectory() as folder:
        try:
            check(drawn, Path(folder), export)
        except Exception as error:
            return f"{type(error).__name__}: {str(error).strip()[:600]}"
    return None


def shrunk(drawn: Drawn, fault: str, export: bool) -> tuple[Drawn, str]:
    for dropped in list(drawn.options):
        fewer = drawn._replace(options={key: value for key, value in drawn.options.items() if key != dropped})
        if still := fault_of(fewer, export):
            drawn, fault = fewer, still
    return drawn, fault


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200, help="how many specs (default 200)")
    parser.add_argument("--seed", type=int, default=0, help="the number of the first (default 0)")
    parser.add_argument("--engine", choices=("auto", "torch"), default="auto")
    parser.add_argument("--no-export", dest="export", action="store_false", help="skip the slowest check")
    parser.add_argument("--no-shrink", dest="shrink", action="store_false", help="print failing specs as drawn")
    arguments = parser.parse_args()
    logging.getLogger("lab").addHandler(logging.NullHandler())
    skip_analysis(pytest.MonkeyPatch())
    faults = 0
    for seed in range(arguments.seed, arguments.seed + arguments.count):
        drawn = draw_spec(seed, arguments.engine)
        if fault := fault_of(drawn, arguments.export):
            faults += 1
            drawn, fault = shrunk(drawn, fault, arguments.export) if arguments.shrink else (drawn, fault)
            fault += f"\n  {json.dumps(drawn.needed | drawn.options)}\n  extended from {drawn.budgets[0]}"
        print(seed, drawn.needed["agent.algorithm.name"], fault or "holds", flush=True)
    print(f"{faults} of {arguments.count} failed")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
