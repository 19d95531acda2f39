import tarfile

import pytest
import soundfile
from support import noise, refusal, run

from espresso_ext.data.datadir import DataDir


def test_an4_holds_out_training_speakers(an4, tmp_path):
    run("egs/an4/local/prepare.py", an4, tmp_path)
    train, dev, test = (DataDir(tmp_path / name) for name in ("train", "dev", "test"))
    assert len(train.audio) + len(dev.audio) == 948 and sum(map(len, test.text().values())) == 773
    assert len(set(dev.speakers().values()) - set(train.speakers().values())) == 7
    assert train.text()["fash-an251-fash-b"] == ["YES"]


def test_an4_is_downloaded_whole_or_not_at_all(tmp_path):
    (tmp_path / "an4-1234/etc").mkdir(parents=True)
    (tmp_path / "an4-1234/etc/an4.dic").write_bytes(noise(9000).tobytes())
    archive = tmp_path / "an4.tar.gz"
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(tmp_path / "an4-1234", "an4-1234")
    whole, arguments = archive.read_bytes(), ["egs/an4/local/download.py", "--url", archive.as_uri(), tmp_path / "out"]
    archive.write_bytes(whole[:20_000])
    assert "--corpus-dir" in refusal(*arguments) and not (tmp_path / "out").exists()
    archive.write_bytes(whole)
    run(*arguments)
    assert (tmp_path / "out/etc/an4.dic").read_bytes() == noise(9000).tobytes()


@pytest.fixture
def prompts(tmp_path):
    corpus = tmp_path / "corpus"
    corpus.mkdir()
    texts = {f"p{i}": f"Press {i}." for i in range(40)} | {f"q{i}": f"Goodbye! Press {i}." for i in range(40)}
    texts |= {f"r{i}": f"press {i} (a tone plays)" for i in range(40)} | {"beep": "[a tone]", "key": "press # or *"}
    (corpus / "core-sounds-en.txt").write_text("; Title\n\n" + "".join(f"{k}: {v}\n" for k, v in texts.items()))
    for name in texts:
        soundfile.write(corpus / f"{name}.wav", noise(80), 8000)
    return corpus


def test_asterisk_has_no_wording_in_two_sets(prompts, tmp_path):
    done = run("egs/asterisk/local/prepare.py", prompts, tmp_path / "data")
    train, dev, test = (DataDir(tmp_path / "data" / name).text() for name in ("train", "dev", "test"))
    assert len(train | dev | test) == 121 and "left out 1 with no speech: beep" in done.stderr
    assert (train | dev | test)["allison-key"] == ["PRESS", "POUND", "OR", "STAR"]
    held_out = {" ".join(words) for words in (dev | test).values()}
    assert len(held_out) > 10 and not held_out & {" ".join(words) for words in train.values()}


def test_hand_edits_survive_preparing_again(an4, prompts, tmp_path):
    recipes = {"an4": (an4, ["local/lexicon.txt", "local/lm.arpa"]), "asterisk": (prompts, [])}
    for recipe, (corpus, names) in recipes.items():
        run(f"egs/{recipe}/local/prepare.py", corpus, tmp_path / recipe)
        files = [tmp_path / recipe / name for name in ["train/text", *names]]
        edited = {file: file.read_text().replace("E", "EE", 1) for file in files}
        for file, text in edited.items():
            file.write_text(text)
        assert "keeping your edits" in run(f"egs/{recipe}/local/prepare.py", corpus, tmp_path / recipe).stderr
        assert {file: file.read_text() for file in files} == edited
