"""`check_device`. A script stands in for nvidia-smi, so these tests do not depend on the machine's GPUs."""

import os
import sys
import warnings

import pytest
import torch
from support import ROOT, shell

from espresso_ext import EspressoError
from espresso_ext.compute import gpus
from espresso_ext.compute.device import choose_device


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def set_up(count, torch_cuda, driver_cuda=12):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nexit {0 if count else 6}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
        monkeypatch.setenv(gpus.WARNED, "")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(gpus, "_count_gpus", lambda: count)
        monkeypatch.setattr(gpus, "_torch_cuda", lambda: torch_cuda)
        monkeypatch.setattr(gpus, "_driver_cuda", lambda: driver_cuda if count else 0)

    return set_up


def warnings_of(*arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        gpus.check_device(*arguments)
    return [str(each.message) for each in caught]


@pytest.mark.parametrize(("torch_cuda", "remedy"), [(0, "ESPRESSO_CUDA=true"), (13, "Update the driver")])
def test_a_gpu_that_torch_cannot_use_draws_one_warning_and_refuses_cuda(machine, torch_cuda, remedy):
    machine(1, torch_cuda)
    assert warnings_of("cpu") == warnings_of("auto", True) == []
    [warning] = warnings_of("auto")
    assert remedy in warning and gpus.unused_gpu() in warning and warnings_of("auto") == []
    with pytest.raises(EspressoError, match=remedy):
        gpus.check_device("cuda")


@pytest.mark.parametrize(("count", "torch_cuda"), [(0, 0), (0, 12), (2, 12), (2, 11), (1, None)])
def test_there_is_no_warning_without_a_gpu_or_with_a_usable_one(machine, count, torch_cuda):
    machine(count, torch_cuda)
    assert warnings_of("auto") == []
    with pytest.raises(EspressoError, match=f"CUDA finds {count or 'no'} GPU"):
        gpus.check_device(f"cuda:{count}")


@pytest.mark.parametrize(("torch_cuda", "expected"), [(12, [0, 4, 4, 1]), (13, [0] * 4), (0, [0] * 4)])
def test_only_the_gpus_that_jobs_can_use_are_counted(machine, torch_cuda, expected):
    machine(4, torch_cuda)
    assert [gpus.usable_gpus(name) for name in ("cpu", "auto", "cuda", "cuda:2")] == expected


def test_a_gpu_that_the_user_has_hidden_draws_no_warning(machine, monkeypatch):
    machine(1, 0)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert warnings_of("auto") == []


def test_work_on_other_hosts_needs_a_cuda_torch_but_no_gpu_here(machine):
    machine(0, 12)
    assert warnings_of("cuda:3", True) == []
    machine(0, 0)
    with pytest.raises(EspressoError, match="CPU build"):
        gpus.check_device("cuda", remote=True)


def test_the_build_of_torch_is_told_without_importing_it():
    code = "import sys, espresso_ext.compute.gpus as g; g.check_device('auto'); print(g._torch_cuda(), *sys.modules)"
    build, *modules = shell(f'{sys.executable} -c "{code}"', cwd=ROOT).split()
    assert build == (torch.version.cuda or "0").partition(".")[0] and not {"torch", "numpy"} & set(modules)


@pytest.mark.parametrize("name", ["gpu", "cuda:99", None])
def test_a_device_that_does_not_exist_is_refused(name):
    with pytest.raises(EspressoError, match=r"--device is cuda:99|is not a device"):
        choose_device(name)
