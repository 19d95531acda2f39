#!/usr/bin/env python3
"""Measure and test everything that runs on a GPU, and print each figure beside its target for an H100 or H200.

It downloads nothing, since the models have random weights of the published shapes, and it ends within 10 minutes.
The most telling figures come first. Each section runs in a process of its own, so one that fails or runs out of time
does not lose the others' results. It needs transformers, pytest and hypothesis. docs/benchmarks.md has the targets.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from importlib import import_module

from espresso_ext import cli
from espresso_ext.compute.gpus import check_device
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.home import ROOT
from espresso_ext.runtime.processes import descendants, stop

SECTIONS = {
    "base": ("gpu_encoders", "measure_base", 75),
    "corpus": ("gpu_encoders", "measure_corpus", 50),
    "wavlm": ("gpu_encoders", "measure_wavlm", 105),
    "tests": ("gpu", "run_tests", 180),
    "quantizers": ("gpu_quantizers", "measure", 110),
    "acoustic": ("gpu_acoustic", "measure", 50),
}
"""Each section's module, function and seconds. The time that a section leaves over goes to the next."""
TESTS = ("encoders/test_packed", "compute/test_ops", "compute/test_biased_attention", "acoustic/test_hmm", "test_cuda")
"""The files that have tests for a GPU, with the slowest last."""


def run_tests(device: str, tiny: bool) -> Iterator[str]:
    """They take the first visible GPU. With `tiny`, they are only listed."""
    import pytest

    del os.environ["ESPRESSO_BACK_END"]
    options = ["-q", "--tb=line", "-k", "gpu or cuda or test_biased_attention or test_hmm", *["--collect-only"] * tiny]
    if pytest.main([*options, *(str(ROOT / f"tests/{name}.py") for name in TESTS)]):
        raise EspressoError("the GPU tests did not all pass.", "Run such a test with pytest to see its traceback.")
    yield "The tests were only listed." if tiny else "No test failed."


def run_section(name: str, device: str, tiny: bool) -> None:
    module, function, _ = SECTIONS[name]
    for line in getattr(import_module(module), function)(device, tiny):
        print(line, flush=True)


def run_all(device: str, tiny: bool) -> None:
    started = deadline = time.monotonic()
    failures = []
    for name, (*_, seconds) in SECTIONS.items():
        print(f"\n## {name}", flush=True)
        deadline += seconds
        command = [sys.executable, __file__, "--section", name, "--device", device, *["--tiny"] * tiny]
        with subprocess.Popen(command) as process:
            try:
                if process.wait(None if tiny else deadline - time.monotonic()):
                    failures.append(f"{name} failed")
            except subprocess.TimeoutExpired:
                stop(descendants())
                failures.append(f"{name} ran out of time")
    print(f"\nThe benchmark took {time.monotonic() - started:.0f} s.")
    if failures:
        raise EspressoError(f"{', '.join(failures)}.", "Run such a section alone and without a limit, with --section.")


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--section", choices=SECTIONS, help="run only this section, without a time limit")
    parser.add_argument("--tiny", action="store_true", help="use tiny sizes and no time limit, to check that it runs")
    parser.add_device()
    args = parser.parse_args()
    if args.device == "auto" and not args.tiny:
        args.device = "cuda"
    os.environ["ESPRESSO_BACK_END"] = "torch"  # With --tiny, a processor then runs the GPU's code.
    if args.section:
        run_section(args.section, args.device, args.tiny)
    else:
        check_device(args.device)
        run_all(args.device, args.tiny)


if __name__ == "__main__":
    cli.run(main)
