"""`pip install .[parquet]`, with the newest Python that conda-forge has torch for, and no pinned libraries."""

import os
import re
import shlex
import sys

import numpy as np
import pympi
import pytest
import soundfile
from praatio import textgrid
from shard_writers import WRITERS
from support import ROOT, noise, relative_error, shell

from espresso_ext import Encoder, Tokenizer, open_store
from espresso_ext.data.datadir import DataDir

pytestmark = [pytest.mark.full, pytest.mark.skipif(sys.platform != "linux", reason="takes conda-forge's Linux builds")]
FORMATS = {"a.mp3": "MPEG_LAYER_III", "b.ogg": "VORBIS", "c.ogg": "OPUS", "d.flac": "PCM_16"}
NEEDS_FAIRSEQ_OR_TRITON = re.compile(r"\.(tasks|fairseq_job|biased_attention|hmm\.gpu)\b")


@pytest.fixture(scope="module")
def newest(tmp_path_factory):
    """A function that runs bash in that environment. conda-forge's torch spares the download of a CUDA build."""
    home, root = tmp_path_factory.mktemp("newest"), shlex.quote(str(ROOT))
    shell(
        f"""python3 -m pip install -q --no-deps --target rattler 'py-rattler==0.30.*'
        PYTHONPATH=rattler python3 {root}/local/conda_install.py "$PWD/env" python pip 'pytorch * cpu*'""",
        cwd=home,
    )
    variables = {name: value for name, value in os.environ.items() if not re.match("ESPRESSO_|KALDI_|PYTHON", name)}
    variables |= {"PATH": f"{home}/env/bin:{os.defpath}", "ESPRESSO_ENV": str(home / "unused")}
    shell(f"python3 -m pip install -q --no-compile {root}'[parquet]'", cwd=home, env=variables)
    return lambda script, folder: shell(script, cwd=folder, env=variables)


@pytest.fixture
def rows(tmp_path):
    """An utterance in each format, with its transcript beside it."""
    (folder := tmp_path / "corpus").mkdir()
    for seed, (name, subtype) in enumerate(FORMATS.items()):
        soundfile.write(folder / name, noise(32000, seed), 16000, subtype)
        (folder / name).with_suffix(".txt").write_text("one two")
    return [{"id": name[0], "file": folder / name, "text": "one two", "speaker": name[0]} for name in FORMATS]


def test_every_module_imports_without_fairseq_or_the_other_extras(newest, tmp_path):
    modules = (".".join(file.relative_to(ROOT).with_suffix("").parts) for file in ROOT.glob("espresso_ext/**/*.py"))
    names = {name.removesuffix(".__init__") for name in modules if not NEEDS_FAIRSEQ_OR_TRITON.search(name)}
    code = f"import sys, av, {', '.join(sorted(names))}; print(sys.version_info.minor, av.__version__.split('.')[0])"
    python, pyav = map(int, newest(f"python3 -c {shlex.quote(code)}", tmp_path).split())
    assert python >= 14 and pyav >= 19


def test_compressed_audio_and_shards_reach_the_same_tokens_as_here(newest, rows, tiny_encoder, tmp_path):
    for kind, save in WRITERS.items():
        save(rows, tmp_path / kind, 2)
    newest(
        f"""espresso-ext import_data corpus data
        espresso-ext dump_features --encoder {tiny_encoder} --layer 2 --precision fp32 data feats
        espresso-ext train_quantizer --codebook-size 8 feats km
        espresso-ext tokenize_features km feats tokens
        for kind in {" ".join(WRITERS)}; do espresso-ext tokenize_audio km $kind $kind.tokens; done""",
        tmp_path,
    )
    files = [row["file"] for row in rows]
    features = np.concatenate(list(map(Encoder.load(tiny_encoder, 2), files)))
    assert relative_error(np.concatenate(list(open_store(tmp_path / "feats").values())), features) < 1e-2
    codes = np.concatenate(list(map(Tokenizer.load(tmp_path / "km"), files)))
    for name in ("tokens", *(f"{kind}.tokens" for kind in WRITERS)):
        assert (np.concatenate(list(open_store(tmp_path / name).values())) == codes).mean() > 0.95, name


def test_annotations_are_read(newest, rows, tmp_path):
    for file in (folder := tmp_path / "corpus").glob("*.txt"):
        file.unlink()
    (folder / "a.srt").write_text("1\n00:00:00,500 --> 00:00:01,500\none two\n")
    (folder / "b.vtt").write_text("WEBVTT\n\n00:00.500 --> 00:01.500\none two\n")
    grid, elan = textgrid.Textgrid(), pympi.Eaf()
    grid.addTier(textgrid.IntervalTier("Ann", [(0.5, 1.5, "one two")], 0, 2))
    grid.save(str(folder / "c.TextGrid"), "long_textgrid", True)
    elan.add_annotation("default", 500, 1500, "one two")
    elan.to_file(str(folder / "d.eaf"))
    newest("espresso-ext import_data corpus data", tmp_path)
    data = DataDir(tmp_path / "data")
    assert [(each.start, each.end) for each in data.audio.values()] == [(0.5, 1.5)] * 4
    assert [" ".join(words).lower() for words in data.text().values()] == ["one two"] * 4
