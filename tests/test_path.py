"""path.sh and local/install.sh: when they decide to build. tests/test_install.py builds for real."""

import os
import platform
import shutil
import subprocess

import pytest
from support import ROOT, shell

pytestmark = pytest.mark.skipif((platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="needs conda")
CPU_PACKAGES = "kaldi ==5.5.1172 cpu* python 3.10.* pip fairseq 0.12.3.* pytorch 2.10.* cpu*"


@pytest.fixture
def clone(tmp_path):
    for name in ("path.sh", "pyproject.toml", "local/install.sh", "local/constraints.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    return tmp_path.resolve()


def mark_as_built(clone, cuda):
    notes = clone / "local/env/.built"
    notes.mkdir(parents=True)
    base = f"{notes.parent} {CPU_PACKAGES}{' --without pytorch libtorch' if cuda else ''} "
    (notes / "base").write_text(base)
    (notes / "pip").write_text(
        f"{base} {clone} " + shell("cat pyproject.toml local/constraints.txt | cksum", cwd=clone)
    )
    if cuda:
        (notes / "cuda").touch()


def source(clone, cards="", **settings):
    """Source path.sh with a python3 that can do no more than take the lock, so that a build stops at its start."""
    programs = {"nvidia-smi": f"printf '%s\\n' {cards}" if cards else "exit 9", "python3": '[ "$1" = -c ]'}
    for name, text in programs.items():
        (clone / name).write_text(f"#!/bin/sh\n{text}\n")
        (clone / name).chmod(0o755)
    variables = {"PATH": f"{clone}:{os.defpath}"} | settings
    command = ["bash", "-c", '. ./path.sh && echo "$PATH"']
    return subprocess.run(command, cwd=clone, env=variables, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("has_cuda_torch", "cards", "setting", "installs"),
    [
        (False, "", "auto", None),
        (False, "9.0", "false", None),
        (False, "6.1", "auto", None),
        (True, "", "auto", None),
        (True, "9.0", "auto", None),
        (False, "7.0", "auto", "cuda"),
        (False, "6.1 12.0", "auto", "cuda"),
        (False, "", "true", "cuda"),
        (True, "9.0", "false", "cpu"),
    ],
)
def test_an_environment_is_rebuilt_only_for_another_torch(clone, has_cuda_torch, cards, setting, installs):
    """`cards` are the GPUs' compute capabilities."""
    mark_as_built(clone, has_cuda_torch)
    done = source(clone, cards, ESPRESSO_CUDA=setting)
    assert ("Installing" in done.stderr, "--without pytorch" in done.stderr) == (bool(installs), installs == "cuda")
    assert (done.returncode == 0) == (installs is None)


def test_no_install_sets_the_path_and_builds_nothing(clone):
    done = source(clone, ESPRESSO_NO_INSTALL="true")
    assert done.stdout.startswith(f"{clone}/utils:{clone}/local/env/bin:") and not (clone / "local/env").exists()


def test_a_misspelt_setting_is_refused(clone):
    assert "Set it to auto, true or false" in source(clone, ESPRESSO_CUDA="yes").stderr
