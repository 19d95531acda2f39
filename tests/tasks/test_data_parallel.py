import shlex
import subprocess

import pytest
from support import command, labelled_tokens, run, wait_for

from espresso_ext.training.history import read_epochs

# Dropout and masks are drawn by each process, so only training without them can be compared exactly.
OPTIONS = shlex.split("--epochs 12 --max-tokens 400 --hidden-size 32 --dropout 0 --mask-prob 0 --device cpu")


def losses(folder, part="train"):
    return [epoch[part] for epoch in read_epochs(folder / "log")]


@pytest.mark.full
def test_two_processes_follow_one_at_an_equal_batch_and_resume_on_two_nodes(tmp_path):
    step = ["steps/train_am.py", *OPTIONS, *labelled_tokens(tmp_path, 150)]
    run(*step, "--update-freq", 2, one := tmp_path / "one")
    with subprocess.Popen(command(*step, "--num-processes", 2, two := tmp_path / "two")) as first:
        wait_for(lambda: len(losses(two)) >= 2 or first.poll() is not None)
        first.terminate()
    assert first.returncode == 130 and "distributed init (rank 1)" in (two / "log/train_am.1.log").read_text()

    run(*step, "--num-nodes", 2, two)
    log = (two / "log/train_am.1.log").read_text() + (two / "log/train_am.2.log").read_text()
    assert "Loaded checkpoint" in log and "begin training epoch 1\n" not in log
    assert losses(two) == pytest.approx(losses(one), abs=2e-3) and losses(one)[-1] < losses(one)[0] / 3
    assert losses(two, "dev")[-1] == pytest.approx(losses(one, "dev")[-1], abs=0.02)
