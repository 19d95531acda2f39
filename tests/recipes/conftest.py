from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from support import RECIPE, run

from espresso_ext.data.datadir import DataDir
from espresso_ext.data.tables import read_table, write_table


@pytest.fixture(scope="session")
def exp(tmp_path_factory):
    """The shorter prompts, with one utterance in each set that is too short for a frame."""
    work = tmp_path_factory.mktemp("recipe") / "my work"
    options = ["--work-dir", work, "--nj", 2, "--layer", 7, "--codebook-size", 100]
    run(RECIPE, *options, "--stop-stage", 1)
    soundfile.write(work / "click.wav", np.zeros(100), 8000)
    for name in ("train", "dev", "test"):
        data = work / "data" / name
        keep = [key for key, seconds in DataDir(data).durations().items() if seconds < 3]
        (data / "spk2utt").unlink()
        for file, value in {"wav.scp": work / "click.wav", "text": "THANK YOU", "utt2spk": "allison"}.items():
            table = read_table(data / file, "key value...")
            write_table(data / file, {key: table[key] for key in keep} | {"allison-click": value})
    tokenized = run(RECIPE, *options, "--stage", 3, "--stop-stage", 5)
    assert not (work / "exp/gmm").exists()
    done = run(RECIPE, *options, "--stage", 2)
    [frames] = work.glob("exp/*-layer7-auto")
    places = {"gmm": work / "exp/gmm", "feats": frames / "feats", "tokens": frames / "kmeans-1x100/tokens"}
    model = frames / "kmeans-1x100/tdnn-cross_entropy"
    return SimpleNamespace(work=work, options=options, tokenized=tokenized, done=done, model=model, **places)


@pytest.fixture(scope="session")
def chain(exp):
    run(RECIPE, *exp.options, "--stage", 6, "--criterion", "lattice_free_mmi")
    return exp.model.with_name("tdnn-lattice_free_mmi")
