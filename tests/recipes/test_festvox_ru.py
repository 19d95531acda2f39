"""The Russian recipe, on generated speech in its corpus's layout, and its script for the Czech."""

import random
import re
import runpy

import miniatures
import pytest
from inprocess import refusal_here, run_here
from support import ROOT, run, tiny_model

from espresso_ext.data.datadir import DataDir

PREPARE = "egs/festvox_ru/local/prepare.py"


def test_whole_stretches_are_held_out_and_the_text_is_spelt_as_usual(tmp_path):
    corpus = miniatures.festvox_ru(tmp_path, ["Всё-таки, - н+ебыло вод+ы."] + ["Да"] * 79)
    run_here(PREPARE, corpus, tmp_path / "data")
    train, dev, test = (DataDir(tmp_path / "data" / name).text() for name in ("train", "dev", "test"))
    assert train["nsh-ru_0001"] == ["всё", "таки", "не", "было", "воды"] and len(train) == 64
    assert [int(key[-4:]) for key in dev] == [5, 6, 25, 26, 45, 46, 65, 66]
    assert [int(key[-4:]) for key in test] == [15, 16, 35, 36, 55, 56, 75, 76]
    (corpus / "etc/txt.done.data").write_text("ru_0001 да\n")
    assert "txt.done.data, line 1" in refusal_here(PREPARE, corpus, tmp_path / "data")


def test_the_czech_has_a_folder_for_each_character(tmp_path):
    files = {f"sound/sea/cs/{name}.ogg": "" for name in "ab"}
    files["script/sea/dialogs_cs.lua"] = (
        'dialogId("a", "font_big",\n"No.")\ndialogStr("Řekl \\"ne\\".")\n'
        'dialogId("b", "font_big", "B%1")\ndialogStr("B%1")\n'
    )
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    with pytest.warns(UserWarning, match="left out 1 .* sea/b.ogg"):
        runpy.run_path(str(ROOT / "egs/festvox_ru/local/czech.py"))["arrange"](tmp_path, tmp_path / "out")
    assert sorted(file.name for file in tmp_path.glob("out/big/*")) == ["sea-a.ogg", "sea-a.txt"]
    assert (tmp_path / "out/big/sea-a.txt").read_text() == 'Řekl "ne".\n'


@pytest.mark.full
def test_the_recipe_ends_with_a_wer_that_sets_new_words_apart(tmp_path):
    chance, words = random.Random(0), ["дом", "сон", "м+ода", "мёд", "нас", "дно", "сам", "он", "сад", "мне"]
    sentences = [" ".join(chance.sample(words, 3)).capitalize() + "." for _ in range(120)]
    # These are in dev and in test. Without a new word in dev, the word list would get no weight in the LM.
    sentences[6], sentences[21] = "Он сом дома.", "Он нос дом."
    corpus = miniatures.festvox_ru(tmp_path / "corpus", sentences)
    tiny_model(tmp_path / "encoder", "Wav2Vec2BertModel")
    options = ["--corpus-dir", corpus, "--work-dir", tmp_path, "--encoder", tmp_path / "encoder", "--layer", 1]
    options += ["--quantizer", "kmeans-1x50", "--precision", "fp32", "--nj", 1, "--report", "false"]
    options += ["--am-options", "--hidden-size 64 --epochs 15 --max-tokens 300 --lr 1e-2"]
    printed = run("egs/festvox_ru/run.sh", *options).stdout

    assert float(re.fullmatch(r"%WER (\S+) \[.*", printed.splitlines()[-1])[1]) < 20
    assert "not in train" in printed and "count as the same: е=ё" in printed
    scores = tmp_path / "exp/latest/score"
    assert (scores / "wer_details/not_in_train").read_text() == "нос 1\n"
    heard = (scores / "hyp.txt").read_text()
    assert "мед" in heard and "мёд" not in heard
