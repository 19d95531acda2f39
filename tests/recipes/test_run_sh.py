"""The recipes' options, dry runs and folders, and recipes that their users have edited."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, attempt, make_data_dir, refusal, run, shell

from espresso_ext import open_store
from espresso_ext.recipe.folders import short_id

AN4, TEMPLATE = "egs/an4/run.sh", "egs/TEMPLATE/run.sh"


def dry_run(recipe, *options, **more):
    """Each step's name, with the arguments of each of its calls."""
    calls = {}
    for line in run(recipe, "--dry-run", *options, **more).stdout.splitlines():
        if words := shlex.split(line, comments=True):
            calls.setdefault(words[0].rpartition("/")[2], []).append(words[1:])
    return calls


def value(arguments, flag):
    assert arguments.count(flag) == 1, arguments
    return arguments[arguments.index(flag) + 1]


def new_recipe(folder, *edits, source="TEMPLATE"):
    shell(f"espresso-ext new --from {source} {shlex.quote(str(folder))}")
    text = (folder / "run.sh").read_text()
    for old, new in edits:
        text, count = re.subn(old, new, text, count=1, flags=re.MULTILINE)
        assert count == 1, old
    (folder / "run.sh").write_text(text)
    return str(folder / "run.sh")


@pytest.mark.parametrize("recipe", sorted(ROOT.glob("egs/*/run.sh")), ids=lambda file: file.parent.name)
def test_each_recipe_shows_every_stage_and_announces_it_once(recipe, tmp_path):
    stages = list("012345678")
    assert re.findall(r"(?m)^if stage (\d)", recipe.read_text()) == stages
    printed = run(str(recipe), "--dry-run", "--work-dir", "work", cwd=tmp_path)
    assert re.findall(r"(?m)^# Stage (\d)", printed.stdout) == stages and not list(tmp_path.iterdir())
    assert not [line for line in printed.stderr.splitlines() if "fill the disk" not in line]
    variables = re.findall(r"(?m)^(\w+)=", recipe.read_text().partition("parse_options.sh")[0])[1:]
    assert re.findall(r"(?m)^  --(\S+)", run(str(recipe), "--help").stdout) == [v.replace("_", "-") for v in variables]


@pytest.mark.parametrize("recipe", sorted(ROOT.glob("egs/*/run.sh")), ids=lambda file: file.parent.name)
def test_each_recipe_takes_a_language_and_has_the_better_defaults(recipe):
    calls = dry_run(str(recipe), "--stage", 2, "--language", "EN-us", "--criterion", "lattice_free_mmi")
    for words in calls["make_dictionary.py"]:
        assert (value(words, "--language"), value(words, "--guess-pronunciations")) == ("en", "true")
        assert "--lm" not in words
    assert value(calls["train_am.py"][0], "--xent") == "0.1" and "transcribe_with_encoder.py" in calls


def test_a_dry_run_needs_no_environment(tmp_path):
    (tmp_path / "python3").write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    (tmp_path / "python3").chmod(0o755)
    bare = {
        "PATH": f"{tmp_path}:/usr/bin:/bin",
        "ESPRESSO_ENV": f"{tmp_path}/env",
        "ESPRESSO_PYTHON": f"{tmp_path}/python3",
    }
    options = ["--distill", "--criterion", "lattice_free_mmi", "--subset", 960]
    assert dry_run("egs/librispeech/run.sh", *options, env=bare) == dry_run("egs/librispeech/run.sh", *options)
    assert not (tmp_path / "env").exists()


def test_a_dry_run_prints_the_commands_of_the_chosen_stages():
    calls = dry_run(AN4, "--stage=3", "--stop-stage", 4, "--layer=6", "--work_dir", "my work")
    assert list(calls) == ["dump_features.py", "train_quantizer.py"]
    feats = "my work/exp/facebook-wav2vec2-base-960h-layer6-auto/feats"
    assert [each[-1] for each in calls["dump_features.py"]] == [f"{feats}/{name}" for name in ("train", "dev", "test")]


@pytest.mark.parametrize(
    ("recipe", "options", "folder", "tied"),
    [
        ("an4", "--quantizer mvq", "mvq-4x256", True),
        ("an4", "--quantizer mvq --codebook-size 500", "mvq-4x500", True),
        ("an4", "--layer 5+9", "kmeans-1x500", True),
        ("an4", "--quantizer repcodec", "repcodec-1x500", False),
        ("an4", "--num-codebooks 2 --layout product --encoder fbank", "exp/fbank/kmeans-2x500-product", True),
        ("asterisk", "", "kmeans-1x500", True),
        ("asterisk", "--layer 5 --codebook-size 200", "kmeans-1x200", False),
        ("asterisk", "--quantizer mvq", "mvq-4x256", True),
        ("librispeech", "--quantizer-hours 2", "kmeans-1x2000-2h", False),
    ],
)
def test_each_quantizer_has_its_sizes_and_its_folder(recipe, options, folder, tied):
    [training] = dry_run(f"egs/{recipe}/run.sh", "--stage", 6, "--stop-stage", 6, *options.split())["train_am.py"]
    assert training[-3].endswith(f"/{folder}/tokens/dev") and ("--quantizer" in training) == tied


def test_variables_set_at_the_top_are_kept(tmp_path):
    top = {
        "am": "lstm",
        "criterion": "lattice_free_mmi",
        "stage": 2,
        "leaves": 77,
        "quantizer": "mvq",
        "codebook_size": 64,
    }
    calls = dry_run(
        new_recipe(tmp_path, *((rf"^{name}=\S*", f"{name}={each}") for name, each in top.items())), "--corpus-dir", "."
    )
    [training], [quantizer] = calls["train_am.py"], calls["train_quantizer.py"]
    assert (value(training, "--am"), value(training, "--criterion")) == ("lstm", "lattice_free_mmi")
    assert value(calls["train_gmm.py"][1], "--leaves") == "77" and "import_data.py" not in calls
    assert (value(quantizer, "--type"), value(quantizer, "--codebook-size")) == ("mvq", "64")


def test_another_lm_lexicon_or_beam_overwrites_nothing(tmp_path):
    for name in "ab":
        (tmp_path / name).touch()
    variants = ["", "--lm a", "--lm b", "--lm-text a", "--lexicon a", "--lexicon b", "--beam 20", "--leaves 99"]
    variants += ["--lexicon a --guess-pronunciations false", "--mix a", "--mix a --max-words 9", "--max-ngrams 9"]
    variants += ["--duration-penalty 0.5"]
    runs = [dry_run(TEMPLATE, *each.split(), cwd=tmp_path) for each in variants]
    # Two calls that write the same folder must be the same call.
    writers = {}
    for calls in runs:
        for step, arguments in ((name, each) for name in calls for each in calls[name]):
            if "--command" in arguments:
                arguments.remove(value(arguments, "--command"))
            if "--training-only" in arguments:  # It only silences a warning.
                arguments.remove("--training-only")
            assert writers.setdefault((step, arguments[-1]), arguments) == arguments
    assert len({calls["score.py"][-1][-1] for calls in runs}) == len(variants)
    assert runs[0]["train_am.py"] == runs[1]["train_am.py"] == runs[6]["train_am.py"] != runs[4]["train_am.py"]
    assert value(runs[6]["decode.py"][-1], "--beam") == "20"


def test_fbank_replaces_a_recipes_own_streams():
    calls = dry_run("egs/speechocean762/run.sh", "--encoder", "fbank", "--quantizer", "none")
    assert "--layer" not in calls["dump_features.py"][0]


def test_a_duration_penalty_shares_the_quantizer():
    plain, penalised = dry_run(AN4), dry_run(AN4, "--duration-penalty", 0.5)
    assert plain["train_quantizer.py"] == penalised["train_quantizer.py"]
    assert {value(each, "--duration-penalty") for each in penalised["tokenize_features.py"]} == {"0.5"}
    assert "/kmeans-1x500-penalty0.5/" in penalised["train_am.py"][0][-1]
    assert "one codebook" in refusal(AN4, "--dry-run", "--duration-penalty", 1, "--quantizer", "mvq")


@pytest.mark.parametrize(
    ("options", "scores_gmm"),
    [
        ("--hours 1", True),
        ("--hours 3", False),
        ("--hours 1 --score-gmm false", False),
        ("--hours 3 --score-gmm true", True),
    ],
)
def test_only_a_small_corpus_waits_for_the_gmms_decode(options, scores_gmm):
    calls = dry_run(TEMPLATE, *options.split(), "--stop-stage", 2)
    assert "make_graph.py" in calls and ("decode.py" in calls) == scores_gmm


@pytest.mark.parametrize(
    ("options", "model"),
    [
        ("--hours 1", "tdnn-cross_entropy"),
        ("--hours 3", "tdnn-lattice_free_mmi-xent0.1"),
        ("--hours 50", "tdnn-cross_entropy"),
        ("--hours 3 --criterion cross_entropy", "tdnn-cross_entropy"),
        ("--hours 1 --criterion lattice_free_mmi --xent 0", "tdnn-lattice_free_mmi-xent0"),
    ],
)
def test_a_new_recipe_chooses_its_objective_by_its_hours(options, model):
    calls = dry_run(TEMPLATE, *options.split(), "--stage", 6, "--stop-stage", 6)
    [training], (_, criterion, *xent) = calls["train_am.py"], model.split("-")
    assert f"/{model}-hours" in training[-1] and value(training, "--criterion") == criterion
    assert ("--xent" in training) == ("make_numerators.py" in calls) == bool(xent)
    assert all(f"xent{value(training, '--xent')}" == each for each in xent)


def test_a_new_recipe_with_speechoceans_options_makes_the_same_calls(tmp_path):
    (tmp_path / "file").touch()
    both = ["--work-dir", "work", "--stage", 2, "--stop-stage", 7, "--lexicon", "file", "--mix", "file"]
    guide = (ROOT / "egs/speechocean762/RESULTS.md").read_text().replace("\\\n", "")
    [options] = re.findall(r"(?m)^my-recipe/run.sh --corpus-dir \S+ --lexicon \S+ --mix \S+ (.*)", guide)
    top = [(r"parse_options.sh\"$", r"\g<0>\ndefault_hours=2.6 default_leaves=1000 default_chain_leaves=1000")]
    ours = dry_run(new_recipe(tmp_path / "my", *top), *both, *shlex.split(options), cwd=tmp_path)
    theirs = dry_run("egs/speechocean762/run.sh", *both, cwd=tmp_path)
    for step in ("train_gmm", "dump_features", "train_quantizer", "make_chain", "train_am", "decode", "rescore"):
        assert ours[f"{step}.py"] == theirs[f"{step}.py"]


def test_a_dry_run_ends_quietly_when_its_reader_does():
    done = subprocess.run(["bash", "-c", '"$0" --dry-run | head -n 2', ROOT / TEMPLATE], capture_output=True)
    assert done.stdout.count(b"\n") == 2 and not done.stderr


def test_am_options_keep_their_quoted_values():
    masks = "{'time_mask_N': 2, 'time_mask_T': 10}"
    [training] = dry_run(AN4, "--stage", 6, "--am-options", f'--specaugment-config "{masks}" --epochs=3')["train_am.py"]
    assert (value(training, "--specaugment-config"), value(training, "--epochs")) == (masks, "3")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", {"--epochs": "3", "--num-layers": "8", "--hidden-size": "1024"}),
        ("--distill", {"--epochs": "4", "--num-layers": "5"}),
        ("--distill --speed-perturb", {"--epochs": "2", "--num-layers": "5"}),
        ("--distill --speed-perturb --am-options '--epochs 7'", {"--epochs": "7", "--num-layers": "5"}),
    ],
)
def test_each_training_option_is_given_once_and_a_student_stays_small(options, expected):
    only = ["--subset", "L", "--stage", 6, "--stop-stage", 6]
    [training] = dry_run("egs/gigaspeech/run.sh", *only, *shlex.split(options))["train_am.py"]
    assert {
        flag: value(training, flag) for flag in ("--epochs", "--num-layers", "--hidden-size") if flag in training
    } == expected


def test_the_search_stays_on_cmd_when_the_gpus_have_their_own_queue():
    calls = dry_run(AN4, "--stage", 6, "--device", "cuda", "--cmd", "slurm.py", "--gpu-cmd", "slurm.py --gpu 1")
    assert [value(calls[step][0], "--cmd") for step in ("train_am.py", "decode.py")] == ["slurm.py --gpu 1", "slurm.py"]
    assert value(calls["decode.py"][0], "--device") == "auto"


def test_a_dry_run_without_transcripts_plans_no_quantizer_that_needs_them(tmp_path):
    options = ["--dry-run", "--work-dir", tmp_path / "work", "--corpus-dir", tmp_path, "--language", "cs"]
    assert "--type guided" in run(TEMPLATE, *options).stdout
    assert "--type kmeans" in run(TEMPLATE, *options, "--no-text").stdout


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--stge 3", "--stge is not an option"),
        ("3", "3 is not an option"),
        ("--stage x", "--stage"),
        ("--layer", "--layer needs a value"),
        ("--stage 5 --stop-stage 3", "comes after"),
        ("--nj 0", "--nj"),
        ("--eval-sets dev,noisy", "must hold dev and test"),
        ("--distill yes", "true or false"),
        ("--beam inf", "--beam"),
        ("--am gru", "gru"),
        ("--xent -1", "--xent"),
        ("--xent 1 --criterion cross_entropy", "--xent is for LF-MMI"),
        ("--am-options '--epoch 3'", "--epoch"),
        ("--am-options '--dropout 2'", "--dropout"),
        ("""--am-options '--lr "1'""", "quotation"),
        ("--codebook-size 70000", "65536"),
        (f"--layer {','.join(map(str, range(1, 999)))} --codebook-size {','.join(map(str, range(1, 999)))}", "996004"),
        ("--lm . --lm ..", "--lm is given twice"),
        ("--lexicon nowhere", "nowhere is missing"),
        ("--align-with nowhere", "nowhere is missing"),
        ("--align-with . --no-text", "--align-with needs the transcripts"),
        ("--corpus-dir nowhere", "nowhere is missing"),
        ("--encoder ./nowhere", "nowhere is missing"),
        ("--speaker-pattern '('", "--speaker-pattern"),
        ("--import-options '--text-colum x'", "--text-colum"),
        ("--work-dir a:b", "':'"),
        ("--work-dir 'a|b'", "'|'"),
        ("--work-dir {layer}", "'{layer}'"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_option_is_refused_before_any_work_even_in_a_dry_run(options, said):
    done = attempt(TEMPLATE, "--dry-run", "true", *shlex.split(options))
    assert done.returncode and said in done.stderr and done.stderr.count("error: ") == 1 and not done.stdout


def test_a_stage_without_its_input_names_the_stage_that_makes_it(tmp_path):
    for stage, earlier in [(2, 1), (3, 1), (4, 3), (5, 3), (6, 5), (7, 2), (8, 1)]:
        assert f"Stage {earlier} makes" in refusal(AN4, "--work-dir", tmp_path, "--stage", stage)


@given(st.text(st.characters(exclude_characters="\0", codec="utf-8"), max_size=300))
def test_short_ids_are_those_of_cksum(text):
    printed = subprocess.run(["cksum"], input=f"{text}\n".encode(), capture_output=True).stdout
    assert short_id(text) == int(printed.split()[0])


def test_an_edited_recipe_runs_from_another_folder_and_its_dry_run_executes_nothing(tmp_path, tiny_encoder):
    own_stage = """
if stage 9 "Count"; then
  wc -l <"$data/train/wav.scp" >"$work_dir/count"
  for name in dev test; do echo "$name"; done >"$work_dir/names"
  touch "$work_dir/$label"
  "$recipe/local/filter.sh" "$work_dir/again"
  python3 -c 'import sys; open(sys.argv[1], "w")' "$work_dir/python"
fi
"""
    folder = tmp_path / "my recipe"
    recipe = new_recipe(
        folder,
        (r"^stop_stage=.*", r"\g<0>\nlabel=first"),
        (r"steps/train_quantizer.py", r"\g<0> --seed 7"),
        (
            r"^  utils/split_data_dir.py .*|^    utils/split_data_dir.py .*",
            r'\g<0>\n    local/filter.sh "$data/filtered"',
        ),
        (r"\Z", own_stage.replace("\\", r"\\")),
    )
    (folder / "local").mkdir()
    (folder / "local/filter.sh").write_text('#!/bin/sh\ntouch "$1"\n')
    (folder / "local/filter.sh").chmod(0o755)
    make_data_dir(tmp_path / "corpus", [16000] * 6)
    options = ["--corpus-dir", "corpus", "--no-text", "--encoder", tiny_encoder, "--layer", 1, "--codebook-size", 4]
    options += ["--stop-stage", 9, "--label", "second"]

    before = sorted(folder.iterdir())
    printed = run(recipe, *options, "--dry-run", cwd=tmp_path).stdout
    assert sorted(folder.iterdir()) == before
    assert all(each in printed for each in ("local/filter.sh", "wc -l", "touch", "--seed 7", "python3 -c"))

    run(recipe, *options, cwd=tmp_path)
    [tokens] = folder.glob("exp/*/kmeans-1x4/tokens/train")
    assert int((folder / "count").read_text()) == len(open_store(tokens)) > 0
    assert all((folder / name).exists() for name in ("data/filtered", "names", "second", "again", "python"))
    assert '"seed": 7' in tokens.parent.with_name("quantizer").joinpath("step.json").read_text()


def test_an_option_that_shaped_the_data_is_missed_aloud(tmp_path):
    make_data_dir(tmp_path / "corpus", [16000] * 6)
    options = ["--corpus-dir", tmp_path / "corpus", "--work-dir", tmp_path, "--stop-stage", 1]
    run(TEMPLATE, *options, "--no-text")
    assert "--no-text" not in run(TEMPLATE, *options[2:]).stderr
    assert "had --no-text true" in run(TEMPLATE, *options).stderr
    assert "--no-text" not in run(TEMPLATE, *options).stderr


@pytest.mark.full
def test_a_machine_without_kaldi_is_told_so_and_still_makes_tokens(tmp_path, tiny_encoder):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python3").symlink_to(sys.executable)
    path = ":".join(folder for folder in os.get_exec_path() if not shutil.which("copy-matrix", path=folder))
    site = {"ESPRESSO_PYTHON": f"{tmp_path}/bin/python3", "ESPRESSO_ENV": f"{tmp_path}/env", "ESPRESSO_CONDA": "false"}
    for name in ("train", "dev", "test"):
        make_data_dir(tmp_path / "data" / name, [8000])
    options = ["--work-dir", tmp_path, "--stage", 2, "--encoder", tiny_encoder, "--layer", 1, "--codebook-size", 4]
    done = attempt(AN4, *options, env=os.environ | site | {"PATH": path, "KALDI_ROOT": ""})
    assert "this machine gets no Kaldi" in done.stderr and "skipped: there is no Kaldi" in done.stdout
    assert len(list(tmp_path.glob("exp/*/kmeans-1x4/tokens/*/step.json"))) == 3
    assert done.returncode == 1 and "Give --stop-stage 5" in done.stderr
