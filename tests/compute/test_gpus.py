"""Choosing a GPU. nvidia-smi and torch's questions to the card are replaced, so these tests need no GPU."""

import os
import sys
import warnings
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from support import ROOT, shell

from espresso_ext import EspressoError, EspressoWarning
from espresso_ext.compute import gpus, transfers
from espresso_ext.compute.backends import plain_ops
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


@pytest.mark.parametrize(
    ("capability", "built", "runs"),
    [
        ((6, 1), "sm_70 sm_75 sm_80 sm_90", False),
        ((7, 0), "sm_75 sm_80 sm_120 compute_120", False),
        ((12, 0), "sm_50 sm_90", False),
        ((12, 0), "sm_50 sm_90 compute_90", True),
        ((8, 9), "sm_70 sm_86 sm_100", True),
        ((9, 0), "sm_90a", True),
    ],
)
def test_a_card_that_torch_has_no_kernels_for_is_passed_over_or_refused(machine, monkeypatch, capability, built, runs):
    machine(1, 12)
    answers = {"is_available": True, "device_count": 1, "get_device_capability": capability}
    for name, answer in (answers | {"get_arch_list": built.split()}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    if runs:
        assert choose_device("auto") == choose_device("cuda") == torch.device("cuda", 0)
        return
    with pytest.warns(EspressoWarning, match="the processor is used"):
        assert choose_device("auto").type == "cpu"
    with pytest.raises(EspressoError, match="compute capability is {}.{}".format(*capability)):
        choose_device("cuda")


@pytest.mark.parametrize(("capability", "precision"), [((9, 0), "bf16"), ((7, 5), "fp32")])
def test_a_card_runs_its_fastest_floats_for_int8_and_says_so(monkeypatch, capability, precision):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    card = torch.device("cuda", 0)
    assert vars(plain_ops(card, "int8")) == vars(plain_ops(card, precision))
    assert plain_ops(card, "int8").precision == precision


def test_a_copy_selects_its_card_before_its_stream_and_leaves_it_last(monkeypatch):
    events, stream = [], SimpleNamespace(device="cuda:1")

    @contextmanager
    def selecting(what):
        events.append(what)
        yield
        events.append(what)

    monkeypatch.setattr(torch.cuda, "device", selecting)
    monkeypatch.setattr(torch.cuda, "stream", selecting)
    with transfers._on(stream):
        events.append("copy")
    assert events == ["cuda:1", stream, "copy", stream, "cuda:1"]
