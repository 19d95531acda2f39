import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, attempt, make_data_dir, refusal, run, shell

SCRIPTS = [
    file for pattern in ("steps/**/*.py", "utils/*.py", "egs/*/local/*.py") for file in sorted(ROOT.glob(pattern))
]


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: str(script.relative_to(ROOT)))
def test_help_loads_no_torch(script):
    done = subprocess.run([sys.executable, "-X", "importtime", script, "--help"], capture_output=True, text=True)
    assert done.returncode == 0 and "usage" in done.stdout and os.access(script, os.X_OK)
    assert "espresso_ext" in done.stderr and not re.search(r"\| +torch$", done.stderr, re.MULTILINE)


def test_the_public_names_load_no_torch():
    code = "import sys; from espresso_ext import Tokenizer, load_quantizer, open_store; print('torch' in sys.modules)"
    assert shell("python3", input=code) == "False\n"


@pytest.mark.parametrize("recipe", ["an4", "asterisk"])
def test_a_dry_run_prints_commands_and_makes_nothing(tmp_path, recipe):
    options = ["--dry-run", "--stage=3", "--stop-stage", 4, "--layer=6", "--work-dir", "my work"]
    printed = run(f"egs/{recipe}/run.sh", *options, cwd=tmp_path).stdout
    assert printed.count("dump_features.py") == 3 and "train_quantizer.py" in printed and "tokenize" not in printed
    assert "--layer 6" in printed and r"my\ work/exp/facebook-wav2vec2-base-960h-layer6-auto/feats/dev" in printed
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "folder", "tied"),
    [
        ("--quantizer mvq", "mvq-4x256/", True),
        ("--quantizer repcodec", "repcodec-1x500/", False),
        ("--num-codebooks 2 --layout product --encoder fbank", "exp/fbank/kmeans-2x500-product/", True),
    ],
)
def test_each_quantizer_has_its_sizes_and_its_folder(options, folder, tied):
    printed = run("egs/an4/run.sh", "--dry-run", *options.split()).stdout
    [training] = [line for line in printed.splitlines() if "train_am.py" in line]
    assert f"{folder}tokens/test" in printed and (" --quantizer " in training) == tied


@pytest.mark.parametrize(
    ("options", "folder"),
    [("", "mvq-4x256"), ("--codebook-size 200", "kmeans-1x200"), ("--quantizer kmeans", "kmeans-1x500")],
)
def test_sizes_alone_mean_kmeans_whatever_the_recipes_default(options, folder):
    assert f"/{folder}/tokens/test" in run("egs/asterisk/run.sh", "--dry-run", *options.split()).stdout


def test_fbank_is_the_same_store_whatever_the_layer_and_precision(tmp_path):
    arguments = [
        "steps/dump_features.py",
        "--encoder",
        "fbank",
        make_data_dir(tmp_path / "data", [800]),
        tmp_path / "a",
    ]
    run(*arguments)
    assert "up to date" in run(*arguments, "--layer", 3, "--precision", "fp32").stdout


@pytest.mark.parametrize("options", ["--stge 3", "--stage x", "--layer", "--stage 5 --stop-stage 3", "3", "--nj 0"])
def test_a_recipe_refuses_bad_options(options):
    assert options.split()[0] in refusal("egs/an4/run.sh", "--dry-run", "true", *options.split())


def test_a_stage_without_its_input_names_the_stage_that_makes_it(tmp_path):
    for stage, earlier in [(2, "1 or 2"), (3, 1), (4, 3), (5, 3), (6, 5), (7, 2), (8, 1)]:
        assert f"Stage {earlier} makes" in refusal("egs/an4/run.sh", "--work-dir", tmp_path, "--stage", stage)


def test_a_site_file_selects_ones_own_kaldi_and_python(tmp_path):
    clone, kaldi = tmp_path / "clone", tmp_path / "kaldi/src/bin"
    shutil.copytree(ROOT / "local", clone / "local", ignore=shutil.ignore_patterns("env", "site.sh"))
    for name in ("path.sh", "pyproject.toml"):
        shutil.copy(ROOT / name, clone)
    kaldi.mkdir(parents=True)
    (kaldi / "copy-matrix").symlink_to(shutil.which("copy-matrix"))
    (clone / "local/site.sh").write_text(f"KALDI_ROOT='{tmp_path}/kaldi'\nESPRESSO_PYTHON='{sys.executable}'\n")
    found = shell("set -u; . ./path.sh; command -v python3; echo $PATH", cwd=clone, env={"PATH": os.environ["PATH"]})
    assert found.startswith(str(Path(sys.executable).parent)) and f":{kaldi}:" in found
    assert not (clone / "local/env/bin").exists()

    (kaldi / "copy-matrix").unlink()
    done = attempt(str(clone / "local/install.sh"), env={"PATH": os.environ["PATH"], "KALDI_ROOT": f"{tmp_path}/kaldi"})
    assert done.returncode == 1 and "no copy-matrix" in done.stderr


def test_a_machine_without_kaldi_is_told_so_and_still_makes_tokens(tmp_path, tiny_encoder):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python3").symlink_to(sys.executable)
    path = ":".join(folder for folder in os.get_exec_path() if not shutil.which("copy-matrix", path=folder))
    site = {"ESPRESSO_PYTHON": f"{tmp_path}/bin/python3", "ESPRESSO_ENV": f"{tmp_path}/env", "ESPRESSO_CONDA": "false"}
    for name in ("train", "dev", "test"):
        make_data_dir(tmp_path / "data" / name, [8000])
    options = ["--work-dir", tmp_path, "--stage", 2, "--encoder", tiny_encoder, "--layer", 1, "--codebook-size", 4]
    done = attempt("egs/an4/run.sh", *options, env=os.environ | site | {"PATH": path, "KALDI_ROOT": ""})
    assert "this machine gets no Kaldi" in done.stderr and "skipped: there is no Kaldi" in done.stdout
    assert len(list(tmp_path.glob("exp/*/kmeans-1x4/tokens/*/step.json"))) == 3
    assert done.returncode == 1 and "Give --stop-stage 5" in done.stderr
