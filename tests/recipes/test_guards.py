"""A run from a later stage, after a run with other options."""

import pytest
from support import make_data_dir, refusal, run

from espresso_ext import EspressoError
from espresso_ext.recipe.last_run import announce_option_changes, remember_options
from espresso_ext.recipe.options import RecipeOptions

TEMPLATE = "egs/TEMPLATE/run.sh"


@pytest.mark.full
def test_a_forgotten_option_is_named_in_place_of_the_stage_that_it_shaped(tmp_path, tiny_encoder):
    make_data_dir(tmp_path / "corpus", [16000] * 6)
    work, encoder = ["--work-dir", tmp_path, "--nj", 1], ["--encoder", tiny_encoder, "--layer", 1]
    corpus = ["--corpus-dir", tmp_path / "corpus", "--no-text"]
    run(TEMPLATE, *work, *corpus, *encoder, "--codebook-size", 4, "--stop-stage", 4)
    assert f"(--encoder {tiny_encoder} --layer 1 --precision auto)" in refusal(TEMPLATE, *work, "--stage", 4)
    message = refusal(TEMPLATE, *work, *encoder, "--stage", 5)
    assert "kmeans-1x4/quantizer" in message and "Give --quantizer and its sizes as in that run" in message

    (tmp_path / "empty").mkdir()
    refusal(TEMPLATE, *work, "--corpus-dir", tmp_path / "empty", "--stop-stage", 1)
    run(TEMPLATE, *work, *corpus, *encoder, "--codebook-size", 4, "--stage", 5, "--skip-bad", "false")
    assert "without this run's --skip-bad" in refusal(TEMPLATE, *work, "--stage", 5, "--skip-bad")


@pytest.mark.parametrize("as_flag", [True, False])
def test_a_language_or_an_import_option_is_neither_late_nor_forgotten(tmp_path, as_flag):
    def options(stage, **values):
        given = list(values.items()) if as_flag else []
        return RecipeOptions.parse("run.sh", {"work_dir": str(tmp_path), "stage": str(stage)} | values, given)

    (tmp_path / "data/dict").mkdir(parents=True)
    remember_options(options(1, corpus_dir="."))
    with pytest.raises(EspressoError, match="without this run's --speaker-pattern"):
        announce_option_changes(options(2, speaker_pattern="(.)"))
    with pytest.raises(EspressoError, match="only stage 2 can change"):
        announce_option_changes(options(7, language="en"))
    remember_options(options(2, language="EN"))
    announce_option_changes(options(7, language="en"))
    with pytest.raises(EspressoError, match="had --language en"):
        announce_option_changes(options(2))
