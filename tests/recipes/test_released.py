"""What the last release made, with its own code from git's history, under today's code."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, run, shell, short_prompts

from espresso_ext.lm.english import cmu_lexicon

RELEASE = "33e380d"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    if subprocess.run(["git", "cat-file", "-e", RELEASE], cwd=ROOT, capture_output=True).returncode:
        pytest.skip(f"needs the commit {RELEASE} in git's history")
    folder = tmp_path_factory.mktemp("released")
    shell(f"git archive {RELEASE} | tar -xC {folder}", cwd=ROOT)
    kaldi = Path(shutil.which("copy-matrix")).parent.parent
    site = f"ESPRESSO_PYTHON='{sys.executable}' KALDI_ROOT='{kaldi}' ESPRESSO_ENV='{folder}/env'"
    (folder / "local/site.sh").write_text(site)
    return folder


def users_copy(released, name, folder):
    """A recipe as the released `espresso-ext new` made it, after the package has been upgraded."""
    code = "import sys; from espresso_ext.command import main; main()"
    new = [sys.executable, "-c", code, "new", "--from", name, folder]
    subprocess.run(new, cwd=released, env=os.environ | {"PYTHONPATH": str(released)}, check=True)
    (folder / "path.sh").write_text((folder / "path.sh").read_text().replace(str(released), str(ROOT)))
    for link in ("steps", "utils"):
        (folder / link).unlink()
        (folder / link).symlink_to(ROOT / link)
    return folder / "run.sh"


def written_folders(recipe, *options):
    printed = run(str(recipe), "--dry-run", "--work-dir", "/work-dir", *options).stdout
    lines = (line for line in printed.splitlines() if "validate" not in line)
    return {line.split()[-1] for line in lines if "/work-dir" in line and not re.search(r"mfcc/\w+_other$", line)}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("an4", "--distill --speed-perturb --seed 2 --am-options=--lr=0.1"),
        ("asterisk", "--codebook-size 200 --criterion lattice_free_mmi"),
        ("TEMPLATE", "--corpus-dir . --skip-bad --quantizer none --encoder ."),
        ("librispeech", "--subset 960"),
        ("gigaspeech", "--subset S --quantizer mvq"),
    ],
)
def test_a_users_copy_writes_the_released_folders(released, tmp_path, name, options):
    recipe = users_copy(released, name, tmp_path)
    expected = written_folders(released / "egs" / name / "run.sh", *options.split())
    assert len(expected) > 20
    assert written_folders(recipe, *options.split()) == expected
    for script in tmp_path.glob("local/*.py"):
        run(str(script), "--help")


@pytest.mark.parametrize("options", ["", "--criterion lattice_free_mmi"])
def test_a_users_copy_keeps_its_objective_on_three_hours(released, tmp_path, options):
    (tmp_path / "data/train").mkdir(parents=True)
    (tmp_path / "data/train/utt2dur").write_text("".join(f"u{number} 10.8\n" for number in range(1000)))
    (tmp_path / "data/train/text").touch()

    def training(recipe):
        printed = run(str(recipe), "--dry-run", "--work-dir", tmp_path, *options.split()).stdout
        [line] = (line for line in printed.splitlines() if "train_am.py" in line)
        assert "--hidden-size 384" in line
        return re.search(r"--criterion (\w+)", line)[1], "--xent" in line, line.split()[-1]

    assert training(users_copy(released, "TEMPLATE", tmp_path / "my")) == training(released / "egs/TEMPLATE/run.sh")


@pytest.mark.full
def test_a_released_work_dir_is_up_to_date_and_the_users_copy_still_runs(released, tiny_encoder, tmp_path):
    work, prepared = tmp_path / "work", tmp_path / "prepared"
    short_prompts(prepared)
    shutil.copytree(prepared / "data", work / "data", ignore=shutil.ignore_patterns(".*", "lexicon.txt"))
    known = cmu_lexicon()  # The two releases guess the other words differently.
    for file in work.glob("data/*/text"):
        file.write_text(
            re.sub(r" (\S+)", lambda word: word[0] if word[1].lower() in known else " YES", file.read_text())
        )
    shell("mkdir -p local; cut -d' ' -f2- train/text >local/lm_text.txt", cwd=work / "data")
    options = ["--work-dir", work, "--encoder", tiny_encoder, "--layer", 2, "--stage", 2, "--report", "false"]
    options += ["--codebook-size", 32, "--am-options", "--epochs 2 --hidden-size 32"]
    last_line = run(str(released / "egs/asterisk/run.sh"), *options, cwd=released).stdout.splitlines()[-1]
    copy = users_copy(released, "asterisk", tmp_path / "copy")
    lines = run(str(copy), *options).stdout.splitlines()
    redone = [line for line in lines if line.endswith(" s)") and not re.search("recognizer|/score: ", line)]
    assert redone == [] and lines[-1] == last_line

    shutil.copytree(prepared / "download", tmp_path / "copy/download")
    assert "(skipped" not in run(str(copy), "--stop-stage", 1).stdout and (tmp_path / "copy/data/test/text").exists()
