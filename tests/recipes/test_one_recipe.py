"""What all the recipes share: their options and stages, the variables of `plan`, more test sets, and exp/latest."""

import re
import shutil

import pytest
from support import RECIPE, ROOT, refusal, run

from espresso_ext.cli.plan import answer
from espresso_ext.data.datadir import DataDir
from espresso_ext.recipe.options import OptionError, RecipeOptions
from espresso_ext.runtime.values import flag
from espresso_ext.scoring.comparison import read_scores

TEMPLATE = (ROOT / "egs/TEMPLATE/run.sh").read_text()
SHARED = TEMPLATE[TEMPLATE.index("# The rest is the same in every recipe.") :]
IMPORT_OPTIONS = ["skip_bad", "no_text", "speaker_pattern", "tier", "align_with", "import_options"]
OWN_OPTIONS = {"TEMPLATE": IMPORT_OPTIONS, "gigaspeech": ["subset"], "librispeech": ["subset", "lm_dir"]}

# For each option, another value than the template's, and the flags that it needs in order to have an effect.
OTHER_VALUES = """
stage 3; stop_stage 5; dry_run true; corpus_dir .; work_dir work; language ru; encoder fbank; layer 5+9; quantizer mvq
codebook_size 200; skip_bad true --corpus-dir .; no_text true --corpus-dir .; speaker_pattern x --corpus-dir .
tier Ann --corpus-dir .; align_with . --corpus-dir .; import_options --skip-bad --corpus-dir .; nj 3; device cpu
eval_sets dev,test,noisy; normalize false; speed_perturb true; lexicon .; guess_pronunciations false --lexicon .; lm .
lm_text .; mix .; max_words 9; max_ngrams 9; hours 3; leaves 500; gaussians 900; sample_rate 8000; precision int8
num_codebooks 2; layout product --num-codebooks 2; duration_penalty 0.5; quantizer_hours 2; am lstm
criterion lattice_free_mmi; xent 1 --criterion lattice_free_mmi; chain_leaves 90; am_options --epochs=3; seed 1
distill true; musan_dir . --distill true; beam 20; rescore_lm .; score_gmm false; score_encoder false; rules gigaspeech
group_by spk2gender; report false; finalists 2 --layer 5,7; max_bit_rate 400 --layer 5,7; measure_only true
equivalents .; untranscribed .; adapt_layers 2; adapt_options --epochs=2 --adapt-layers 2
"""
CASES = {name: rest for name, *rest in map(str.split, re.split("[;\n]", OTHER_VALUES.strip()))}


def options_of(text):
    """The variables at the top of a run.sh, with their values."""
    return dict(re.findall(r"(?m)^(\w+)=('[^']*'|\S*) +#", text.partition("parse_options.sh")[0]))


def edited(folder, old, new):
    """A copy of the template with one change."""
    text, count = re.subn(old, new, TEMPLATE.replace("$recipe/../..", str(ROOT)), count=1, flags=re.MULTILINE)
    assert count == 1
    shutil.copy(ROOT / "egs/TEMPLATE/cmd.sh", folder)
    (folder / "run.sh").write_text(text)
    (folder / "run.sh").chmod(0o755)
    return str(folder / "run.sh")


def without_own_command(text):
    """The command line that a run stores, so that it can be repeated, has the flags and not the edits."""
    return re.sub(r"""'\S*run\.sh (?:[^']|'"'"')*'""", "", text)


def planned(values, given=()):
    values = options_of(TEMPLATE) | {"work_dir": "nowhere", "dry_run": "true"} | values
    options = RecipeOptions.parse("run.sh", values, list(given))
    return answer("check", options, values) + "\n" + answer("plan", options, values)


@pytest.mark.parametrize("recipe", sorted(ROOT.glob("egs/*/run.sh")), ids=lambda file: file.parent.name)
def test_a_recipe_has_the_templates_options_and_stages_2_to_8(recipe):
    text, own = recipe.read_text(), OWN_OPTIONS.get(recipe.parent.name, [])
    common = [name for name in options_of(TEMPLATE) if name not in IMPORT_OPTIONS]
    assert list(options_of(text)) == [*common[:10], *own, *common[10:]]
    assert text.endswith(SHARED) and re.findall(r"(?m)^if stage (\d)", SHARED) == list("2345678")


def test_the_plan_is_the_same_for_an_edit_and_for_a_flag():
    assert CASES.keys() == options_of(TEMPLATE).keys() - {"init"}  # That needs a recognizer: see test_learning.py.
    for name, (value, *flags) in CASES.items():
        others = {each[2:].replace("-", "_"): text for each, text in zip(flags[::2], flags[1::2], strict=True)}
        values = others | {name: value}
        edit, passed = (without_own_command(planned(values, given.items())) for given in (others, values))
        assert edit == passed, name
    assert "/mvq-8x256/" in planned({"distill": "true"}) and "/gmm-leaves500\n" in planned({"leaves": "500"})
    assert "exp/gmm\n" in planned({"leaves": "500", "default_leaves": "500"})


@pytest.mark.parametrize(
    ("values", "model"),
    [
        ({}, "facebook-wav2vec2-base-960h-layer3+5+7+9-auto/kmeans-1x1024/tdnn-cross_entropy"),
        ({"language": "en-GB", "lm": "none"}, "facebook-wav2vec2-base-960h-layer3+5+7+9-auto/kmeans-1x1024/tdnn-ctc"),
        ({"language": "ru"}, "facebook-w2v-bert-2.0-layer14-int8/guided-5x256/tdnn-ctc"),
        ({"language": "ru", "quantizer": "mvq", "layer": "8"}, "facebook-w2v-bert-2.0-layer8-int8/mvq-4x256/tdnn-ctc"),
        (
            {"language": "ru", "encoder": "openai/whisper-small"},
            "openai-whisper-small-layer9-int8/guided-5x256/tdnn-ctc",
        ),
        (
            {"language": "ru", "leaves": "9"},
            "facebook-w2v-bert-2.0-layer14-int8/guided-5x256/tdnn-cross_entropy-leaves9",
        ),
        (
            {"language": "ru", "defaults_by_language": "", "encoder": "a/b", "layer": "5"},
            "a-b-layer5-auto/kmeans-1x500/tdnn-cross_entropy",
        ),
    ],
)
def test_the_templates_empty_options_follow_the_language(values, model):
    assert f"\nmodel=nowhere/exp/{model}\n" in planned({"defaults_by_language": "true"} | values)


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"encoder": "someone/new"}, "no default layer"),
        ({"lm": "none", "criterion": "cross_entropy"}, "needs --criterion ctc"),
        ({"lm": "none", "mix": "."}, "leaves no LM"),
        ({"criterion": "ctc", "lexicon": "."}, "Drop --lexicon"),
        ({"quantizer": "mvq-2x256", "codebook_size": "64"}, "has its own sizes"),
    ],
)
def test_options_that_would_have_no_effect_or_no_value_are_refused(values, said):
    with pytest.raises(OptionError, match=said):
        planned(values, values.items())


@pytest.mark.full
@pytest.mark.parametrize("name", CASES)
def test_editing_an_option_and_passing_it_give_the_same_dry_run(name, tmp_path):
    value, *flags = CASES[name]
    flags = flags if name == "dry_run" else [*flags, "--dry-run"]
    edit = run(edited(tmp_path, rf"^{name}=\S*", f"{name}={value}"), *flags, cwd=tmp_path).stdout
    passed = run(edited(tmp_path, "^", ""), f"{flag(name)}={value}", *flags, cwd=tmp_path).stdout
    assert without_own_command(edit) == without_own_command(passed) and "dump_features.py" in edit


def test_the_comment_above_plan_lists_all_that_it_sets():
    listed = re.sub(r"\S+\.py:|#", "", " ".join(re.findall(r"(?m)^#   .*", SHARED))).split()
    set_earlier = {*options_of(TEMPLATE), "data", "import_flags", "gpu_cmd", "unlabelled"}
    assert sorted(listed) == sorted(set(re.findall(r"(?m)^(\w+)=", planned({}))) - set_earlier)


@pytest.mark.parametrize("line", ["^stage=0", "^plan$"])
def test_a_variable_that_plan_would_overwrite_is_refused(line, tmp_path):
    assert "sets model, which `plan`" in refusal(edited(tmp_path, line, r"model=mine\n\g<0>"), "--dry-run")


def test_latest_loses_another_runs_links_and_keeps_a_users_file(tmp_path):
    frames, latest = tmp_path / "exp/fbank", tmp_path / "exp/latest"
    for name in ("1x4/quantizer", "1x4/tokens", "1x4/tdnn-cross_entropy", "1x8/quantizer", "1x8/tokens"):
        (frames / f"kmeans-{name}").mkdir(parents=True)

    def links_after(**values):
        values |= {"work_dir": str(tmp_path), "encoder": "fbank"}
        answer("latest", RecipeOptions.parse("run.sh", values, []), values)
        return {link.name: str(link.readlink()) for link in latest.iterdir() if link.is_symlink()}

    assert links_after(codebook_size="4").keys() == {"quantizer", "tokens", "model"}
    assert links_after(codebook_size="4", stop_stage="1").keys() == {"quantizer", "tokens", "model"}
    assert links_after(codebook_size="4", stop_stage="5").keys() == {"quantizer", "tokens"}
    (latest / "tokens").unlink()
    (latest / "tokens").write_text("mine")
    with pytest.warns(UserWarning, match="tokens is not a link"):
        assert links_after(codebook_size="8") == {"quantizer": "../fbank/kmeans-1x8/quantizer"}
    assert (latest / "tokens").read_text() == "mine"


@pytest.mark.full
def test_a_further_test_set_is_held_out_and_scored_with_devs_weights(exp, tmp_path):
    work = shutil.copytree(exp.work, tmp_path / "work", ignore=shutil.ignore_patterns("download", "latest"))
    options = [*exp.options, "--work-dir", work, "--eval-sets", "noisy,dev,test"]
    assert "noisy is not a data dir" in refusal(RECIPE, *options, "--stage", 2, "--stop-stage", 2)
    run("utils/subset_data_dir.py", "--utterances", 9, work / "data/test", work / "data/noisy")
    assert "has not held noisy out" in refusal(RECIPE, *options, "--stage", 3)
    lines = run(RECIPE, *options, "--stage", 2).stdout.splitlines()
    scores = (work / "exp/latest/score").resolve()
    test, noisy = (read_scores(folder) for folder in (scores, scores.with_name("score_noisy")))
    assert [line for line in lines if line.startswith("%WER")][-2:] == [noisy["test"]["line"], lines[-1]]
    assert lines[-1] == test["test"]["line"] and all(test[name] == noisy[name] for name in ("lm_weight", "penalty"))
    assert f" / {sum(map(len, DataDir(work / 'data/noisy').text().values()))}," in noisy["test"]["line"]
    assert "../noisy/text" in (work / "data/dict/step.json").read_text()
    assert scores == work / exp.model.relative_to(exp.work) / "score" and (work / "exp/latest/graph/HCLG.fst").exists()
