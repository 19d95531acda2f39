"""What all the scripts have in common."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from inprocess import run_here
from support import ROOT, attempt, make_data_dir, refusal, run, shell

import espresso_ext
from espresso_ext import open_store

PATTERNS = ("steps/*.py", "steps/compat/*.py", "utils/*.py", "egs/*/local/*.py")
SCRIPTS = [file for pattern in PATTERNS for file in sorted(ROOT.glob(pattern))]


def test_every_help_loads_no_torch():
    code = """import runpy, sys
for script in sys.argv[1:]:
    sys.argv = [script, "--help"]
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as end:
        assert not end.code, script
    assert "torch" not in sys.modules, script"""
    done = subprocess.run([sys.executable, "-c", code, *SCRIPTS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.findall(r"(?m)^usage: (\S+)", done.stdout) == [script.name for script in SCRIPTS]
    assert all(os.access(script, os.X_OK) for script in SCRIPTS)


def test_the_public_names_load_no_torch():
    names = ", ".join(name for name in espresso_ext.__all__ if "DataModule" not in name)
    assert (
        shell("python3", input=f"import sys; from espresso_ext import {names}; print('torch' in sys.modules)")
        == "False\n"
    )


def test_a_script_without_its_environment_says_to_source_path_sh():
    for script in (each for each in SCRIPTS if each.parent.name != "local"):
        done = subprocess.run([sys.executable, "-SE", script, "--help"], capture_output=True, text=True)
        assert done.returncode == 1 and "run `. ./path.sh` first" in done.stderr, script


def test_a_step_runs_once_for_each_set(tmp_path):
    for name, length in (("a", 800), ("b", 1600)):
        make_data_dir(tmp_path / name, [length])
    arguments = ["steps/dump_features.py", "--encoder", "fbank", tmp_path / "{set}", tmp_path / "feats-{set}"]
    run(*arguments, "--sets", "a,b")
    assert [len(open_store(tmp_path / f"feats-{name}")["u00"]) for name in "ab"] == [5, 10]
    assert run(*arguments, "--sets", "").stdout == ""
    assert f"{tmp_path}/c" in refusal(*arguments, "--sets=a,c,b")
    assert "{set}" in refusal("utils/validate_data_dir.py", "--sets", "a,b", tmp_path / "a")


def test_a_file_option_given_twice_is_refused():
    assert "--lm is given twice" in refusal("steps/make_dictionary.py", "--lm", "a", "--lm", "b", *"wxyz")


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


def test_the_gmms_graph_can_be_made_without_its_decode():
    def steps(*flags):
        printed = run_here("steps/score_gmm.py", "--dry-run", *flags, "data", "lang", "lm", "gmm", "out")
        return re.findall(r"steps/(\w+)\.py", printed)

    assert steps("--graph-only", "--lexicon", "words") == ["prepare_lang", "make_graph"]
    assert steps() == ["make_graph", "decode", "decode", "score"]
