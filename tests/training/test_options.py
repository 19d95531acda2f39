"""train_am.py's options, and the table of objectives."""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import torch
from support import ROOT, labelled_tokens

from espresso_ext import EspressoError
from espresso_ext.acoustic.model import AcousticModel, load_model
from espresso_ext.acoustic.networks import Ends, build_network
from espresso_ext.stores.spec import FrameSpec
from espresso_ext.training.options import add_training_options, settings_from


def settings(flags):
    parser = argparse.ArgumentParser(exit_on_error=False)
    add_training_options(parser)
    return settings_from(parser.parse_args(shlex.split(flags)))


def test_the_options_and_the_objectives_need_only_the_standard_library():
    code = "import espresso_ext.training.options as m; m.add_training_options(p := m.argparse.ArgumentParser()); "
    subprocess.run([sys.executable, "-Sc", code + "m.settings_from(p.parse_args([]))"], cwd=ROOT, check=True)


def test_every_setting_that_shapes_the_model_is_recorded_under_its_flags_name():
    add_training_options(parser := argparse.ArgumentParser())
    files = {"quantizer", "codebooks", "noise", "teacher", "init"}
    sharing = {"num_workers", "num_processes", "num_nodes", "update_freq"}
    recorded = settings("--criterion lattice_free_mmi --update-freq 2").recorded()
    assert recorded.keys() == vars(parser.parse_args([])).keys() - files - sharing | {"parts"}
    assert (recorded["xent"], recorded["l2"], recorded["parts"]) == (0.1, 5e-5, 2)
    assert settings("--num-workers 3").recorded() == settings("").recorded()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--xent 0.5", "give --criterion lattice_free_mmi"),
        ("--criterion lattice_free_mmi --chunk-width 20", "Drop --chunk-width"),
        ("--specaugment-config \"{'W': 10}\"", "time_warp_W to 0"),
        ("--specaugment-config \"{'time_mask_N': 1e999}\"", "numbers from 0 to"),
        ("--chunk-width 21 --subsampling 2", "multiple of 2"),
        ("--am transformer --hidden-size 30", "multiple of 4"),
        ("--codebook-loss joint", "need a --teacher"),
        ("--teacher t --distillation-layer 4", "no layer 4"),
        ("--num-processes 20", "too small to cut"),
        ("--lr inf", "finite"),
        ("--seed 4294967296", "from 0 to"),
        ("--hidden-size 99999999", "from 1 to"),
    ],
)
def test_bad_values_and_combinations_are_refused(flags, message):
    with pytest.raises((EspressoError, argparse.ArgumentError), match=message):
        settings(flags)


def test_a_model_file_names_its_objective_or_has_the_older_flag(tmp_path):
    network, file = build_network("speech_tdnn", {"hidden_sizes": 4}, Ends(3, 2)), tmp_path / "final.pt"
    AcousticModel(network, None, FrameSpec.foreign(3)).save(file)
    stored = torch.load(file)
    assert stored.pop("objective") == "cross_entropy"
    for is_chain, name in {False: "cross_entropy", True: "lattice_free_mmi"}.items():
        torch.save(stored | {"version": 2, "is_chain": is_chain}, file)
        assert load_model(file).objective.name == name
    torch.save(stored | {"objective": "unheard_of"}, file)
    with pytest.raises(EspressoError, match="objective unheard_of, which this copy"):
        load_model(file)


@pytest.mark.full
def test_the_docs_example_objective_takes_one_file_and_one_table_entry(tmp_path):
    for name in ("espresso_ext", "steps", "utils"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "egs/an4").mkdir(parents=True)
    for name in ("egs/an4/run.sh", "egs/an4/cmd.sh"):
        shutil.copy(ROOT / name, tmp_path / name)
    (tmp_path / "path.sh").touch()  # The tests' own environment serves.
    manual = "".join(page.read_text() for page in sorted(ROOT.glob("docs/*.md")))
    section = manual.partition("## Adding an objective")[2]
    folder = tmp_path / "espresso_ext/acoustic/objectives"
    (folder / "focal.py").write_text(re.search(r"(?s)```python\n(.*?)```", section)[1])
    table = (folder / "__init__.py").read_text().replace("        CrossEntropy,\n", "        CrossEntropy, Focal,\n")
    (folder / "__init__.py").write_text(table.replace("\nOBJECTIVES", "from .focal import Focal\nOBJECTIVES", 1))

    variables = os.environ | {"PYTHONPATH": str(tmp_path)}
    recipe = shlex.split("egs/an4/run.sh --dry-run --stage 6 --criterion focal --am-options --focal-gamma=1")
    printed = subprocess.check_output(recipe, cwd=tmp_path, env=variables, text=True)
    assert re.search(r"train_am.py .*--criterion focal .*--focal-gamma 1 .*/tdnn-focal", printed)

    flags = ["--criterion=focal", "--focal-gamma=1", "--epochs=12", "--max-tokens=300", "--hidden-size=32"]
    command = [sys.executable, "steps/train_am.py", *flags, *labelled_tokens(tmp_path), "my:am"]
    subprocess.run(command, cwd=tmp_path, env=variables, check=True)
    record, log = json.loads((tmp_path / "my:am/step.json").read_text()), tmp_path / "my:am/log/train_am.1.log"
    assert record["settings"]["focal_gamma"] == 1 and "'focal_gamma': 1.0" in log.read_text()
    assert record["result"]["dev_loss"] < 0.5 and torch.load(tmp_path / "my:am/final.pt")["objective"] == "focal"
