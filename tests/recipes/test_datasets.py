"""Part of AN4 as `datasets`, `webdataset` and lhotse save it: through the guide's commands, and through a recipe."""

import json
import re
import shlex

import datasets
import pytest
from inprocess import run_here
from shard_writers import save_parquet, save_shar, save_webdataset
from support import ROOT, run

from espresso_ext import Tokenizer
from espresso_ext.data.datadir import DataDir

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def rows(an4, tmp_path_factory):
    """Each set's utterances."""
    folder, sets = tmp_path_factory.mktemp("an4"), {}
    run_here("egs/an4/local/prepare.py", an4, folder)
    for name in ("train", "dev", "test"):
        data = DataDir(folder / name)
        text, speakers = data.text(), data.speakers()
        sets[name] = [
            {"id": key, "file": audio.source, "text": " ".join(text[key]), "speaker": speakers[key]}
            for key, audio in data.audio.items()
        ]
    return sets


def test_the_guide_leads_from_parquet_to_a_tokenized_dataset(rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = rows["test"][:2] + rows["train"][:12]
    save_parquet(given[:2], tmp_path / "corpus/data", 2, "test")
    save_parquet(given[2:], tmp_path / "corpus/data", 10)
    commands = re.search(r"(?s)```bash\n(.*?)```", (ROOT / "docs/datasets.md").read_text())[1].splitlines()
    assert len(commands) == 4
    for _, step, *arguments in map(shlex.split, commands):
        run_here(f"steps/{step}.py", *arguments)
    card = json.loads((tmp_path / "my/scorecard/scorecard.json").read_text())
    assert card["utterances"] == 2 and card["sets"][0]["codebook_size"] == 500
    splits = datasets.load_dataset("my/dataset", cache_dir="cache")
    tokenizer = Tokenizer.load("my/km")
    assert splits.num_rows == {"test": 2, "train": 12}
    for row, expected in zip([*splits["test"], *splits["train"]], given, strict=True):
        assert [row[name] for name in ("id", "text", "speaker")] == [expected[n] for n in ("id", "text", "speaker")]
        assert row["codes"] == tokenizer(expected["file"])[:, 0].tolist()
        assert row["duration"] == pytest.approx(0.02 * len(row["codes"]), abs=0.03)


def test_the_three_formats_lead_to_a_wer(rows, tmp_path):
    """The WER is the GMM's. The later stages read the same data dirs."""
    corpus, test = tmp_path / "corpus", rows["test"][::26]
    save_parquet(rows["train"][::16], corpus, 30)
    save_shar(rows["dev"][::20], corpus, 3, "dev")
    save_webdataset(test, corpus, 3, "test")
    options = ["--corpus-dir", f"{corpus}/{{train-*.parquet,dev,test-*.tar}}", "--work-dir", tmp_path / "work"]
    run("egs/TEMPLATE/run.sh", *options, "--nj", 1, "--stop-stage", 2)
    assert list(DataDir(tmp_path / "work/data/test").audio) == [row["id"] for row in test]
    words = sum(len(row["text"].split()) for row in test)
    assert re.match(rf"%WER [\d.]+ \[ \d+ / {words},", (tmp_path / "work/exp/gmm/score/best_wer").read_text())
