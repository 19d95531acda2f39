"""CTC graphs, searched by Kaldi with scores that spell a given path."""

import math
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from inprocess import refusal_here, run_here
from support import make_data_dir, shell

from espresso_ext.data.tables import write_table
from espresso_ext.kaldi.ctc import spelt, units_of
from espresso_ext.kaldi.matrices import write_matrices
from espresso_ext.lm.arpa import arpa_entries
from espresso_ext.lm.letters import follows_piece, join_pieces, letters_of, piece_letters, precedes_piece
from espresso_ext.lm.mixture import write_lm
from espresso_ext.recognition import new_lm
from espresso_ext.recognition.decoding.decoder import Decoder
from espresso_ext.recognition.new_words import Vocabulary, read_entries

TRAIN = ["all a lot", "to tall l'a", "한글 中 [noise] <unk>"]
UNITS = units_of(map(str.split, TRAIN))
SEARCH = {"acoustic_scale": 2, "beam": 40, "lattice_beam": 4, "max_active": 7000}
HEADER = {"objective": "ctc", "search": SEARCH, "lm_weight": 5, "penalty": 0, "frame_shift": 0.02}
SHORT = {"SIL": "_", "SPACE": " "}


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    work = tmp_path_factory.mktemp("ctc")
    for name, texts in {"train": TRAIN, "dev": ["all toll ж"]}.items():
        make_data_dir(work / name, [800] * len(texts))
        write_table(work / name / "text", {f"u{number:02d}": text for number, text in enumerate(texts)})
    write_lm(work / "lm.arpa", [["all", "a", "lot"]] * 3, {"all", "a", "lot", "too"}, 3)
    for name, lm in {"free": [], "words": ["--lm", work / "lm.arpa"]}.items():
        run_here("steps/make_ctc_graph.py", *lm, work / "train", work / "dev", work / f"{name}-lang", work / name)
    return work


def scores_of(path, margin=30):
    """Scores that prefer one unit in each frame: a letter, a space, or _ for the blank."""
    names = [SHORT.get(unit, unit) for unit in UNITS]
    return np.array([[0 if name == each else -margin for name in names] for each in path], np.float32)


def decode(graph, matrices):
    return list(Decoder(graph, HEADER)((f"{n:03d}", each) for n, each in enumerate(matrices)).values())


def texts(decoded):
    return [" ".join(word.word for word in words) for words in decoded]


@pytest.mark.parametrize("graph", ["free", "words"])
def test_a_letter_repeats_only_after_a_blank_and_any_word_can_be_spelt(work, graph):
    paths = {"all_l": "all", "allll": "al", "_t_oo_o_ _ t_tt_a_ ": "too tta", " l'o  a": "l'o a", "___": ""}
    paths[(*letters_of("글한"), " ", "中", " ", "中", " ", "[noise]")] = "글한 中 中 [noise]"
    assert texts(decode(work / graph, map(scores_of, paths))) == list(paths.values())


def test_without_an_lm_the_result_is_the_best_letter_of_each_frame(work):
    random, allowed = np.random.default_rng(0), np.isin(UNITS, ["SIL", "SPACE", *"alot'"])
    matrices = [np.where(allowed, 5 * random.standard_normal((40, len(UNITS))), -99) for _ in range(20)]
    paths = ("".join(SHORT.get(UNITS[pdf], UNITS[pdf]) for pdf, _ in groupby(each.argmax(1))) for each in matrices)
    assert texts(decode(work / "free", matrices)) == [" ".join(path.replace("_", "").split()) for path in paths]


def test_the_lm_corrects_a_doubtful_letter(work):
    scores = scores_of("al_l a lat")
    scores[-2, UNITS.index("o")] = -0.5
    assert [texts(decode(work / graph, [scores])) for graph in ("free", "words")] == [["all a lat"], ["all a lot"]]


def test_a_word_lasts_from_its_first_letter_to_its_last(work):
    [words] = decode(work / "words", [scores_of("__a_l_l___ __t__a_a__ _a__")])
    assert [(each.word, each.start, each.end) for each in words] == [
        ("all", 0.04, 0.14),
        ("taa", 0.26, 0.38),
        ("a", 0.46, 0.48),
    ]


def test_the_spellings_share_the_odds_of_an_unknown_word(work):
    grams = {
        tuple(words): (float(weight), sum(map(float, backoff)))
        for weight, words, backoff in arpa_entries(work / "words/spelling.arpa")
    }
    first = [
        10**weight
        for (label, *more), (weight, _) in grams.items()
        if not more and not follows_piece(label) and "s>" not in label
    ]
    assert math.isclose(sum(first), (2 + 1) / (1 + 1), rel_tol=1e-4)
    assert not any(backoff for gram, (_, backoff) in grams.items() if not precedes_piece(gram[-1]))


def test_another_lm_rescores_the_words_and_keeps_the_spelling(work, tmp_path):
    from espresso_ext.kaldi.decode import DecoderOptions, Scorer, decode
    from espresso_ext.kaldi.graph import Graph
    from espresso_ext.kaldi.lattices import Lattices
    from espresso_ext.runtime.jobs import Jobs

    scores, graph = scores_of("al_l ot_to t_o_o"), Graph(work / "words")
    scores[-5, UNITS.index("l")] = scores[-1, UNITS.index("t")] = -0.1
    write_matrices(f"ark:{tmp_path}/scores", [("u", scores)])
    scorer = Scorer(tmp_path, None, len(UNITS), {}, {"u": len(scores)}, 1, f"cat {tmp_path}/scores", {})
    decode(graph, scorer, tmp_path / "first", DecoderOptions(1, 30, 15, 7000), Jobs())
    write_lm(tmp_path / "lm.arpa", [["too"]] * 9, {"all", "a", "lot", "too"}, 2)
    assert "lacks" not in run_here(
        "steps/rescore.py", graph.path, *(tmp_path / n for n in ("lm.arpa", "first", "second"))
    )
    for name, last in {"first": "lot", "second": "too"}.items():
        _, *numbers = shell("gunzip -c lat.1.gz | lattice-best-path ark:- ark,t:-", cwd=tmp_path / name).split()
        assert join_pieces([Lattices(tmp_path / name).words[number] for number in numbers]) == ["all", "otto", last]


def test_an_lm_in_other_letters_is_refused(work, tmp_path):
    write_lm(tmp_path / "lm.arpa", [["ALL"]], {"ALL"}, 1)
    folders = (work / "train", work / "dev", tmp_path / "lang", tmp_path / "graph")
    assert "letter case" in refusal_here("steps/make_ctc_graph.py", "--lm", tmp_path / "lm.arpa", *folders)


@given(st.lists(st.text("ab'Яé_#한글", min_size=1), min_size=1))
def test_pieces_join_into_the_words_that_were_spelt(words):
    pieces = [piece for word in words for piece in "@@ @@".join(letters_of(word)).split()]
    assert join_pieces(pieces) == words and set(pieces) <= piece_letters(words).keys()
    assert set(spelt(words)) <= set(units_of([words])) and spelt(words).count("SPACE") == len(words) - 1


@pytest.mark.filterwarnings("ignore:.*are left out")
@pytest.mark.parametrize("graph", ["free", "words"])
def test_a_recognizer_takes_another_lm_and_new_words_and_still_spells(work, tmp_path, monkeypatch, graph):
    monkeypatch.setattr(new_lm, "cache_dir", lambda: tmp_path)
    write_lm(tmp_path / "lm.arpa", [["TOLL", "A"]] * 9, {"TOLL", "A", "Ж"}, 2)
    scores = scores_of("tal_l ot_to")
    scores[1, UNITS.index("o")] = -0.3
    assert texts(decode(work / graph, [scores])) == ["tall otto"]
    assert texts(decode(new_lm.graph_for(work / graph, tmp_path / "lm.arpa"), [scores])) == ["toll otto"]
    vocabulary = Vocabulary(work / graph)
    phrases = vocabulary.phrases(read_entries(["Toll"]))
    [words] = Decoder(work / graph, HEADER).with_words(phrases, vocabulary.size, 3)([("u", scores)]).values()
    assert texts([words]) == ["toll otto"]
