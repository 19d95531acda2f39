"""benchmarks/gpu.py at its tiny sizes, on whatever device is here."""

import re
from importlib import import_module

import pytest
from support import ROOT, run

from espresso_ext import EspressoError


@pytest.mark.full
def test_every_section_prints_its_figures_beside_their_targets():
    printed = run("benchmarks/gpu.py", "--tiny").stdout
    assert re.findall(r"(?m)^## (\w+)", printed) == ["base", "wavlm", "corpus", "quantizers", "acoustic"]
    targets = re.findall(r"times real time: [\d,]+ \(target ([\d,]+)", printed)
    assert targets == ["15,000", "15,000", "6,000", "6,000", "3,000"]
    assert len(re.findall(r"cosine to transformers in fp32: .*: met", printed)) == 4
    assert "kmeans" in printed and "LF-MMI" in printed


def test_a_section_that_fails_does_not_stop_the_next(monkeypatch, capfd):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    benchmark = import_module("gpu")
    monkeypatch.setattr(benchmark, "SECTIONS", dict.fromkeys(["unknown", "other"], ("", "", 60)))
    with pytest.raises(EspressoError, match="unknown failed, other failed"):
        benchmark.run_all("cpu", tiny=True)
    assert "## other" in capfd.readouterr().out
