"""benchmarks/gpu.py and host.py at tiny sizes, on whatever device is here."""

import re
from importlib import import_module

import pytest
from support import ROOT, run

from espresso_ext import EspressoError


@pytest.mark.full
def test_every_section_prints_its_figures_beside_their_targets():
    printed = run("benchmarks/gpu.py", "--tiny").stdout
    assert re.findall(r"(?m)^## (\w+)", printed) == ["base", "corpus", "wavlm", "tests", "quantizers", "acoustic"]
    targets = re.findall(r"times real time: [\d,]+ \(target ([\d,]+)", printed)
    assert targets == ["25,000", "25,000", "3,000", "10,000", "10,000"]
    assert len(re.findall(r"cosine to transformers in fp32: .*: met", printed)) == 4
    assert "kmeans" in printed and "LF-MMI" in printed and "test_linear[cuda-bf16]" in printed


@pytest.mark.full
def test_the_steps_run_with_the_encoder_that_costs_nothing():
    printed = run("benchmarks/host.py", "--hours", 0.01, "--gigabytes", 0.1, "--seconds", 0.2).stdout
    assert re.findall(r"(?m)^\| (\w+) \|.*% ", printed) == ["files", "parquet", "tar", "12", "1"]


def test_every_file_with_tests_for_a_gpu_is_in_the_benchmark(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    found = {file for file in ROOT.glob("tests/**/test_*.py") if re.search(r"cuda\.is_available\(", file.read_text())}
    assert found == {ROOT / f"tests/{name}.py" for name in import_module("gpu").TESTS}


def test_a_section_that_fails_does_not_stop_the_next(monkeypatch, capfd):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    benchmark = import_module("gpu")
    monkeypatch.setattr(benchmark, "SECTIONS", dict.fromkeys(["unknown", "other"], ("", "", 60)))
    with pytest.raises(EspressoError, match="unknown failed, other failed"):
        benchmark.run_all("cpu", tiny=True)
    assert "## other" in capfd.readouterr().out
