import json
import shutil

import pytest
from support import refusal, run

from espresso_ext import open_store
from espresso_ext.runtime.output import read_record
from espresso_ext.token_metrics.token_sets import TokenSet


@pytest.mark.full
def test_a_recipes_tokens_score_as_their_export_does_and_bring_their_wer(exp, tmp_path):
    tokens, text = exp.tokens / "dev", tmp_path / "dev.txt"
    scores = min(exp.model.parent.glob("*/score"), key=lambda each: read_record(each)["result"]["dev"]["wer"])
    run("utils/convert_store.py", "--to", "text", tokens, text)
    step = ["steps/compare_tokens.py", "--data-dir", exp.work / "data/dev", "--alignments", exp.gmm / "ali/dev"]
    named = ["--scores", f"{text}={scores}", "--vectors", f"{text}={exp.tokens.parent / 'quantizer'}"]
    run(*step, *named, "--codebook-size", 100, tokens, text, tmp_path / "out")
    ours, theirs = json.loads((tmp_path / "out/scorecard.json").read_text())["sets"]
    assert ours["dev_wer"] == read_record(scores)["result"]["dev"]["wer"] and ours["system"] == scores.parent.name
    assert ours["vector_abx_within"] < ours["abx_within"] < 50
    assert {name for name in ours if ours[name] != theirs[name]} == {"name", "tokens", "system"}
    assert theirs["dev_wer_excess"] == theirs["abx_within_excess"] == [0, 0]
    assert "trained on these tokens" in refusal(*step, "--scores", scores, "--frame-shift", 0.08, text, tmp_path / "b")


def test_tokens_with_a_duration_penalty_find_the_quantizer_that_they_share(exp, tmp_path):
    quantizer = shutil.copytree(exp.tokens.with_name("quantizer"), tmp_path / "km/quantizer")
    tokens = shutil.copytree(exp.tokens / "dev", tmp_path / "km-penalty0.5/tokens/dev")
    (tokens / "step.json").write_text(json.dumps(read_record(tokens) | {"read": {}}))  # It names the original.
    assert TokenSet("", open_store(tokens), None, None).find_vectors() == quantizer
