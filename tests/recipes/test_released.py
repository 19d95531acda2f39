"""The recipes that `espresso-ext new` made in earlier releases, from git's history, under today's code."""

import re
import shlex
import subprocess

import pytest
from inprocess import check_arguments
from support import ROOT, refusal, run, shell

FIRST_RELEASE, LAST_RELEASE = "33e380d", "39218e7"


def users_copy(commit, name, folder):
    """The recipe's own files as they were then, with links to today's steps/ and utils/."""
    if subprocess.run(["git", "cat-file", "-e", commit], cwd=ROOT, capture_output=True).returncode:
        pytest.skip(f"needs the commit {commit} in git's history")
    shell(f"git archive {commit}:egs/{name} | tar -xC {shlex.quote(str(folder))}", cwd=ROOT)
    recipe = folder / "run.sh"
    recipe.write_text(recipe.read_text().replace("/../../utils/", "/utils/"))
    for link in ("steps", "utils"):
        (folder / link).symlink_to(ROOT / link)
    return str(recipe)


def test_a_copy_of_the_first_release_stops_and_names_the_upgrade_step(tmp_path):
    recipe = users_copy(FIRST_RELEASE, "an4", tmp_path)
    before = sorted(tmp_path.iterdir())
    assert "espresso-ext new" in refusal(recipe) and sorted(tmp_path.iterdir()) == before


def test_a_copy_that_scores_librispeechs_other_sets_stops_and_names_the_upgrade_step(tmp_path):
    assert "espresso-ext new" in refusal(users_copy(LAST_RELEASE, "librispeech", tmp_path), "--subset", 100)
    assert not (tmp_path / "download").exists()


def test_a_copy_of_the_last_release_refuses_ctc_before_any_work(tmp_path):
    assert "espresso-ext new" in refusal(users_copy(LAST_RELEASE, "TEMPLATE", tmp_path), "--criterion", "ctc")


@pytest.mark.full
@pytest.mark.parametrize("name", ["TEMPLATE", "an4", "asterisk", "gigaspeech", "librispeech", "speechocean762"])
def test_the_steps_take_every_command_of_a_copy_of_the_last_release(name, tmp_path):
    printed = run(users_copy(LAST_RELEASE, name, tmp_path), "--dry-run", cwd=ROOT)
    commands = [words for line in printed.stdout.splitlines() if (words := shlex.split(line, comments=True))]
    assert len(commands) > 25 and "unbound" not in printed.stderr
    for script, *arguments in commands:
        check_arguments(script, arguments)


@pytest.mark.full
def test_a_copy_of_the_last_releases_template_runs_to_a_wer(exp, tiny_encoder, tmp_path):
    options = ["--corpus-dir", exp.work / "data/train", "--encoder", tiny_encoder, "--layer", 2, "--report", "false"]
    options += ["--codebook-size", 32, "--am-options", "--epochs 2 --hidden-size 32", "--beam", 8]
    printed = run(users_copy(LAST_RELEASE, "TEMPLATE", tmp_path), *options).stdout
    assert re.fullmatch(r"%WER \S+ \[.*", printed.splitlines()[-1]) and (tmp_path / "exp/gmm/tri").is_dir()
