"""A sweep with real models, and its report in a real browser."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from support import RECIPE, refusal, run

from espresso_ext.recipe.sweep import most_promising
from espresso_ext.report.systems import choose
from espresso_ext.scoring.wer import Errors

HOSTILE = "<script>alert(1)</script>$\\frac$"


@pytest.fixture(scope="module")
def swept(exp, tmp_path_factory):
    """On a copy of the shared experiment, with hostile words in its dev transcripts."""
    work = tmp_path_factory.mktemp("sweep") / "<b>work"
    shutil.copytree(
        exp.work, work, ignore=shutil.ignore_patterns("download", "latest", "tdnn-lattice*", "*-student*", "fbank")
    )
    lines = (work / "data/dev/text").read_text().splitlines()
    (work / "data/dev/text").write_text("".join(f"{line} {HOSTILE}\n" for line in lines))
    options = ["--work-dir", work, "--layer", 7, "--quantizer", "kmeans,mvq-2x64", "--codebook-size", "4,100"]
    run(RECIPE, *exp.options, "--work-dir", work, "--stage", 2, "--stop-stage", 2)
    done = run(RECIPE, *options, "--stage", 4, "--max-bit-rate", 400, "--finalists", 1)
    latest = {link.name: str(link.readlink()) for link in work.glob("exp/latest/[!.]*")}
    return SimpleNamespace(latest=latest, work=work, options=options, lines=done.stdout.splitlines())


@pytest.mark.full
def test_a_sweep_ends_with_the_command_of_the_best_within_the_bit_rate(swept):
    figures = json.loads((swept.work / "exp/sweep/report.json").read_text())
    assert swept.lines[-1] == figures["sweep"]["command"] and "within 400 bit/s" in swept.lines[-2]
    assert swept.lines[-1].endswith("--layer 7 --quantizer kmeans --num-codebooks 1 --codebook-size 100")
    assert swept.latest["model"].endswith("/kmeans-1x100/tdnn-cross_entropy") and len(swept.latest) == 6
    measures = {each["quantizer"]: each for each in figures["measures"]}
    assert list(measures)[-1] == "kmeans-1x4" and not list(swept.work.glob("exp/*/mvq-2x64/tdnn*"))
    best = measures["kmeans-1x100"]
    assert best["pnmi"] > 0.4 > measures["kmeans-1x4"]["pnmi"] and 0.3 < best["noise_agreement"] < 1
    assert {"SIL", "AH"} < set(best["phones"]) and {row["kind"] for row in figures["systems"]} == {
        "gmm",
        "continuous",
        "tokens",
    }
    assert all(row["command"] and len(row["epochs"]) == 15 for row in figures["systems"] if row["kind"] != "gmm")
    assert any(row["command"].endswith("--stop-stage 2") for row in figures["systems"])

    assert "no setting is within 50 bit/s" in refusal(RECIPE, *swept.options, "--stage", 4, "--max-bit-rate", 50)
    assert not any(" s)" in log.read_text() for log in swept.work.glob("exp/sweep/log/measure.*"))


@pytest.mark.full
@pytest.mark.parametrize("width", [1280, 390])
def test_the_report_needs_nothing_else_and_shows_text_as_text(swept, width):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    report, events, requests = (swept.work / "exp/sweep/report.html").as_uri(), [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": width, "height": 800})
        for name in ("console", "pageerror", "dialog"):
            page.on(name, lambda event: events.append(event))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report)
        assert not events and [url for url in requests if not url.startswith("data:")] == [report]
        assert HOSTILE in page.inner_text(".words") and HOSTILE in page.inner_text("bdi")
        assert page.locator("script, b").count() == 0 and page.inner_text("h1").startswith("<b>work")
        assert page.locator("figure svg").count() >= 11 and page.locator("#measures tr").count() == 4
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_dev_loss_decides_only_among_wers_within_noise():
    class Scored:
        def __init__(self, wrong, dev_loss):
            self.errors = Errors(np.array([[10, 0, 0, number in wrong] for number in range(100)]))
            self.result, self.dev_loss = {"dev": {"wer": self.errors.wer}}, dev_loss

        def excess_over(self, other):
            return self.errors.minus(other.errors).interval()

    lowest, near, far = Scored(range(10), 0.9), Scored(range(5, 16), 0.8), Scored(range(40), 0.1)
    assert choose([far, near, lowest]) == (near, [near, lowest]) and choose([far, lowest]) == (lowest, [lowest])


def test_the_finalists_are_the_best_of_their_layers_and_of_their_bit_rates():
    class Ranked:
        def __init__(self, layer, bit_rate):
            self.figures = {"spec": {"layer": layer}, "bit_rate": bit_rate}

    ranked = list(map(Ranked, [5, 5, 7, 5, 9, 11], [800, 1600, 800, 448, 448, 448]))
    assert most_promising(ranked, 5) == [ranked[place] for place in (0, 2, 4, 3, 1)]
