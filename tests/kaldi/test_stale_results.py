"""A small system on real Kaldi, whose LM or word list changes after it has been scored and packed."""

import json
import shutil
from pathlib import Path

import pytest
import soundfile
from inprocess import refusal_here, run_here
from support import noise, shell

from espresso_ext import EspressoError, EspressoWarning, open_store
from espresso_ext.acoustic.model import AcousticModel
from espresso_ext.acoustic.networks import Ends, build_network
from espresso_ext.data.datadir import Utterance, write_data_dir
from espresso_ext.kaldi.programs import model_info
from espresso_ext.recognition.packing import find_recognizer
from espresso_ext.scoring.comparison import comparable_systems

pytestmark = pytest.mark.full


def write_lm(file, cost):
    unigrams = f"-1 <s>\n-1 </s>\n-1 A\n{cost} B\n"
    Path(file).write_text(f"\\data\\\nngram 1=4\nngram 2=1\n\n\\1-grams:\n{unigrams}\n\\2-grams:\n-1 A B\n\n\\end\\\n")


def make_system(name, lm):
    """A graph of its own, lattices, scores and a recognizer."""
    run_here("steps/make_graph.py", "lang", lm, "mono", f"{name}/graph")
    for part in ("dev", "test"):
        run_here("steps/decode.py", "--max-active", 50, f"{name}/graph", "final.pt", f"feats/{part}", f"{name}/{part}")
    decoded = [f"{folder}/{part}" for part in ("dev", "test") for folder in ("data", name)]
    run_here("steps/score.py", "--max-lmwt", 1, "--word-ins-penalty", 0, *decoded, f"{name}/score")
    parts = [f"{name}/graph", "final.pt", f"{name}/dev", f"{name}/score"]
    run_here("steps/pack_recognizer.py", *parts, f"{name}/recognizer")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("built"))
        for seed, part in enumerate(("dev", "test")):
            soundfile.write(f"{part}.wav", noise(9000, seed), 16000)
            write_data_dir(Path("data", part), [Utterance(part, part, folder / f"{part}.wav", ["A"])])
            run_here("steps/dump_features.py", "--encoder", "fbank", f"data/{part}", f"feats/{part}")
        Path("lexicon.txt").write_text("A a\nB b\n")
        run_here("steps/prepare_lang.py", "lexicon.txt", "lang")
        shell("mkdir mono; gmm-init-mono --shared-phones=lang/phones/sets.int lang/topo 3 mono/final.mdl mono/tree")
        spec, pdfs = open_store("feats/dev").spec, model_info(Path("mono/final.mdl"))["pdfs"]
        sizes = {"hidden_sizes": 8, "kernel_sizes": 3, "dilations": 1}
        network = build_network("speech_tdnn", sizes, Ends(spec.dim, pdfs, ratio=1))
        AcousticModel(network, None, spec).save(Path("final.pt"))
        for name in ("first", "second"):
            write_lm(f"{name}.arpa", -1)
            make_system(f"exp/{name}", f"{name}.arpa")
    return folder


@pytest.fixture(autouse=True)
def work(built, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(built, tmp_path / "work"))


@pytest.mark.parametrize("remakes_graph", [True, False])
def test_a_system_whose_lm_has_changed_is_neither_reported_nor_taken(tmp_path, remakes_graph):
    copy = shutil.copytree("exp/first/recognizer", tmp_path / "elsewhere/recognizer")
    write_lm("first.arpa", -2)
    if remakes_graph:
        run_here("steps/make_graph.py", "lang", "first.arpa", "mono", "exp/first/graph")
    cause = "exp/first/graph/" if remakes_graph else "first.arpa changed"
    with pytest.raises(EspressoError, match=f"exp/first/recognizer is out of date: {cause}"):
        find_recognizer(Path("exp/first"))
    with pytest.warns(EspressoWarning, match="passed over"):
        assert find_recognizer(Path("exp")) == Path("exp/second/recognizer")
    with pytest.warns(EspressoWarning, match="used as it was packed"):
        assert find_recognizer(Path("exp/first/recognizer")) == Path("exp/first/recognizer")
    assert find_recognizer(copy.parent) == copy

    assert cause in refusal_here("steps/make_report.py", "--system", "exp/first/score", ".", "report")
    run_here("steps/make_report.py", ".", "report")
    report = json.loads(Path("report/report.json").read_text())
    assert [row["name"] for row in report["systems"]] == ["second"] and report["out_of_date"] == ["first/score"]


def test_a_table_leaves_out_a_baseline_whose_lm_has_changed():
    write_lm("first.arpa", -2)
    with pytest.warns(EspressoWarning, match="exp/first/score is out of date"):
        assert list(comparable_systems([Path("exp/first/score"), Path("exp/second/score")])) == ["second"]


def test_the_links_in_latest_serve_as_arguments_and_are_no_further_systems():
    (latest := Path("exp/latest")).mkdir()
    shutil.copy("final.pt", "exp/second")
    links = {"graph": "../second/graph", "model": "../second", "score": "../second/score", "tokens": "../../feats"}
    for name, target in links.items():
        (latest / name).symlink_to(target)
    run_here("steps/decode.py", "--max-active", 50, latest / "graph", latest / "model", latest / "tokens/dev", "again")
    assert Path("again/lat.1.gz").read_bytes() == Path("exp/second/dev/lat.1.gz").read_bytes()
    run_here("steps/rescore.py", latest / "graph", "first.arpa", latest / "model/dev", "rescored")
    run_here("steps/dump_posteriors.py", latest / "model", latest / "tokens/dev", "ark:scores.ark")
    run_here("steps/make_report.py", "--system", latest / "score", ".", "report")
    report = json.loads(Path("report/report.json").read_text())
    assert {row["name"]: row["is_focus"] for row in report["systems"]} == {"first": False, "second": True}
    assert report["other_systems"] == 0


def test_a_system_is_current_again_once_its_steps_have_run():
    write_lm("first.arpa", -2)
    make_system("exp/first", "first.arpa")
    assert find_recognizer(Path("exp/first")) == Path("exp/first/recognizer")


def test_a_compiled_lm_is_refused_unless_it_has_the_graphs_words():
    def arguments(lm):
        return "steps/rescore.py", "exp/first/graph", lm, "exp/first/test", "out"

    run_here("steps/rescore.py", "exp/first/graph", "second.arpa", "exp/first/dev", "own")
    run_here(*arguments("own/G.carpa"))
    words = Path("own/words.txt").read_text()
    Path("own/words.txt").write_text(words.replace("B ", "C "))
    assert "another word list" in refusal_here(*arguments("own/G.carpa"))
    Path("own/words.txt").unlink()
    assert "no words.txt beside it" in refusal_here(*arguments("own/G.carpa"))

    Path("lexicon.txt").write_text("A a\nAB a b\nB b\n")
    run_here("steps/prepare_lang.py", "lexicon.txt", "lang")
    make_system("exp/larger", "first.arpa")
    run_here("steps/rescore.py", "exp/larger/graph", "second.arpa", "exp/larger/dev", "larger")
    assert "another word list" in refusal_here(*arguments("larger/G.carpa"))
    Path("larger/words.txt").write_text(words)
    assert "another word list" in refusal_here(*arguments("larger/G.carpa"))
