"""Our search, rescoring and splicing, against Kaldi's programs, on graphs of every kind of tree."""

import math
import shutil
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from more_itertools import sliding_window
from support import shell, tiny_causal_lm

from espresso_ext.data.tables import read_table
from espresso_ext.kaldi.align import Gmm
from espresso_ext.kaldi.chain import _topology
from espresso_ext.kaldi.ctc import units_of, write_ctc_lang
from espresso_ext.kaldi.ctm import ctm_pipe, parse_ctm
from espresso_ext.kaldi.decode import DecoderOptions, Scorer, decode
from espresso_ext.kaldi.fst import read_const_fst
from espresso_ext.kaldi.graph import Graph, make_graph
from espresso_ext.kaldi.hmms import TransitionModel
from espresso_ext.kaldi.lang import Lang, mark_positions, write_hybrid_lang
from espresso_ext.kaldi.lattices import Lattices
from espresso_ext.kaldi.matrices import write_matrices
from espresso_ext.kaldi.nbest import NeuralRescoring
from espresso_ext.kaldi.rescore import rescore, rescore_nbest
from espresso_ext.lm.arpa import SENTENCE_MARKS, rename_words
from espresso_ext.lm.mixture import write_lm
from espresso_ext.recognition.decoding.decoder import Decoder
from espresso_ext.recognition.decoding.search import StateLattice
from espresso_ext.recognition.decoding.splicing import Hmms
from espresso_ext.recognition.new_words import SpokenWord
from espresso_ext.runtime.files import write_lines
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output

pytestmark = pytest.mark.filterwarnings("ignore:.*cannot be recognised")
WORDS = ["a", "ab", "ba", "bca", "cab", "cc", "dab", "cd", "bd", "bc"]
NEW = ["abba", "d", "cad"]
NEW_COST = 2.0
KINDS = ["monophones", "chain", "triphones", "ctc"]
SEARCH = DecoderOptions(1, 14, 5, 7000)
HEADER = {"objective": "cross_entropy", "search": vars(SEARCH), "lm_weight": 1.2, "penalty": 0.5, "frame_shift": 0.02}


def write_model(folder, lang, kind):
    """A tree in which every phone has other pdfs after the letter a, and for triphones before it too."""
    phones = {
        int(n): phone for phone, n in read_table(lang / "phones.txt", "phone number").items() if phone[0] not in "<#"
    }
    names = sorted({phone.split("_")[0] for phone in phones.values()})
    a = " ".join(str(number) for number, phone in phones.items() if phone.startswith("a_"))
    shape, keys = {"monophones": ("1 0", []), "chain": ("2 1", [0]), "triphones": ("3 1", [0, 2])}[kind]
    pdfs = {}

    def node(name, keys, answers=()):
        if keys and name.islower():
            yes, no = (node(name, keys[1:], (*answers, each)) for each in (True, False))
            return f"SE {keys[0]} [ {a} ] {{ {yes} {no} }}"
        count = 2 if kind == "chain" else 3 if name.islower() else 5
        leaves = (f"CE {pdfs.setdefault((name, answers, n), len(pdfs))}" for n in range(count))
        return f"TE -1 {count} ( {' '.join(leaves)} )"

    by_name = {name: node(name, keys) for name in names}
    table = " ".join(by_name[phone.split("_")[0]] for phone in phones.values())
    tree = f"ContextDependency {shape} ToPdf TE {shape[-1]} {len(phones) + 1} ( NULL {table} ) EndContextDependency"
    write_lines(folder / "text_tree", [tree])
    shutil.copy(lang / "topo", folder)
    if kind == "chain":
        write_lines(folder / "topo", _topology(list(map(str, phones))))
        (folder / "den.fst").touch()
    shell("copy-tree text_tree tree; gmm-init-model-flat --dim=1 tree topo final.mdl", cwd=folder)


@pytest.fixture(scope="module", params=KINDS)
def work(request, tmp_path_factory):
    """`all` has the new words as unigrams of its LM, and `graph` lacks them."""
    work, random = tmp_path_factory.mktemp(request.param), np.random.default_rng(0)
    lexicon = {word: [tuple(word)] for word in WORDS + NEW}

    def build(out):
        if request.param == "ctc":
            return write_ctc_lang(out, units_of([WORDS]), lexicon, Jobs())
        return {"summary": str(write_hybrid_lang(out, lexicon | {"ba": [("b", "a"), ("c", "a", "b")]}, Jobs()))}

    Output(work / "lang", "lang", {}, {}).make(build)
    if request.param != "ctc":
        write_model(work / "model", work / "lang", request.param)
    for name, order in {"lm.arpa": 2, "large.arpa": 4}.items():
        write_lm(work / name, [random.choice(WORDS, random.integers(1, 5)).tolist() for _ in range(12)], WORDS, order)
    more = [(str(-NEW_COST / math.log(10)), [word], []) for word in NEW]
    rename_words(work / "lm.arpa", {word: word for word in [*WORDS, *NEW, *SENTENCE_MARKS]}, work / "all.arpa", more)
    model = Gmm(work / ("lang" if request.param == "ctc" else "model"))
    for graph, lm in {"graph": "lm.arpa", "all": "all.arpa"}.items():
        make_graph(Lang(work / "lang"), work / lm, model, work / graph, Jobs())
    return work


def spoken(graph, seed, words=WORDS, count=4, clarity=3):
    """Noisy scores for so many random words, with random pauses and durations."""
    random, hmms = np.random.default_rng(seed), Hmms(graph, TransitionModel(graph / "final.mdl"))
    phones, path = [], []
    for word in random.choice(words, count):
        phones += ["SIL"] * random.integers(2) + ["SPACE"] * hmms.is_ctc
        for phone, letter, following in zip(mark_positions(tuple(word)), word, f"{word[1:]} ", strict=True):
            phones += [phone, "SIL_I"] if hmms.is_ctc and letter == following else [phone]
    for window in sliding_window([0, *map(hmms.phones.get, phones), 0], 3):
        for numbers in hmms.model.hmm(hmms.tree, *window)[: 1 if hmms.is_ctc else None]:
            pdfs = {each.source == each.target: each.pdf for each in map(hmms.model.transitions.__getitem__, numbers)}
            path += [pdfs[False], *[pdfs[True]] * random.integers(3)]
    clean = np.eye(hmms.model.pdfs.max() + 1)[path]
    return (clarity * clean + random.standard_normal(clean.shape)).astype(np.float32)


def kaldis_lattices(graph, matrices, folder):
    write_matrices(f"ark:{folder}/scores", matrices)
    lengths, graph = {key: len(each) for key, each in matrices}, Graph(graph)
    scorer = Scorer(folder, None, graph.num_pdfs, {}, lengths, 1, f"cat {folder}/scores", {})
    decode(graph, scorer, folder / "decode", SEARCH, Jobs())
    return Lattices(folder / "decode")


def kaldis_words(lattices):
    pipe = ctm_pipe(lattices.path, lattices.path / "final.mdl", HEADER["lm_weight"], HEADER["penalty"], 0.02)
    return parse_ctm(shell(f"gunzip -c lat.1.gz | {pipe}", cwd=lattices.path).splitlines(), lattices.words)


def assert_agree(ours, theirs):
    """Kaldi averages a word's times over the lattice, and finds its rivals by edit distance and not by time."""
    assert {key: [each.word for each in words] for key, words in ours.items() if words} == {
        key: [each.word for each in words] for key, words in theirs.items()
    }
    ours, theirs = (np.array([word[1:] for key in theirs for word in each[key]]) for each in (ours, theirs))
    errors = abs(ours - theirs)
    assert len(errors) > 20 and np.median(errors, 0).max() < 0.011 and errors.mean(0).max() < 0.05


def utterances(graph, count=12):
    return [(f"u{seed:02d}", spoken(graph, seed)) for seed in range(count)]


def test_words_times_and_confidences_are_kaldis(work, tmp_path):
    matrices = utterances(work / "graph")
    ours = Decoder(work / "graph", HEADER)(matrices)
    assert_agree(ours, kaldis_words(kaldis_lattices(work / "graph", matrices, tmp_path)))
    assert min(word.confidence for words in ours.values() for word in words) < 0.8


def test_the_best_hypotheses_and_their_costs_are_kaldis_even_in_a_long_search(work, tmp_path):
    """The long utterance has so many links that the search prunes them on the way."""
    matrices = [*utterances(work / "graph", 3), ("v", spoken(work / "graph", 0, count=100, clarity=5))]
    lattices = kaldis_lattices(work / "graph", matrices, tmp_path)
    shell(
        "gunzip -c lat.1.gz | lattice-to-nbest --n=8 ark:- ark:- | "
        "nbest-to-linear ark:- ark:/dev/null ark,t:words ark,t:graph ark,t:acoustic",
        cwd=lattices.path,
    )
    words, graph, acoustic = (read_table(lattices.path / name, "key [...]") for name in ("words", "graph", "acoustic"))
    fst, pdfs = read_const_fst(work / "graph/HCLG.fst"), TransitionModel(work / "graph/final.mdl").pdfs
    for key, scores in matrices:
        ours = list(islice(StateLattice(fst, pdfs, scores, SEARCH).words(5).best_paths(4), 8))
        keys = [f"{key}-{number + 1}" for number in range(len(ours))]
        totals = [path["graph"].sum() + path["acoustic"].sum() - scores.max(1).sum() for path in ours]
        assert totals == pytest.approx([float(graph[k]) + float(acoustic[k]) for k in keys], abs=len(scores) * 1e-4)
        assert " ".join(map(str, ours[0]["word"][:-1])) == words[keys[0]]
        assert ours[0]["graph"].sum() == pytest.approx(float(graph[keys[0]]), abs=len(scores) * 1e-3)


@pytest.mark.parametrize("work", ["chain"], indirect=True)
@pytest.mark.parametrize("lm", ["large.arpa", "neural"])
def test_rescoring_gives_the_words_of_stage_7(work, tmp_path, lm):
    matrices, neural, out = utterances(work / "graph", 20), None, tmp_path / "rescored"
    first = kaldis_lattices(work / "graph", matrices, tmp_path)
    if lm == "neural":
        tiny_causal_lm(tmp_path / lm, [" ".join(WORDS)])
        rescore_nbest(
            first, work / "graph", neural := NeuralRescoring(str(tmp_path / lm), 1, 6, 0.7, (), 3), out, Jobs()
        )
    else:
        rescore(first, work / "graph", work / lm, out, Jobs())
    shutil.copy(work / "graph/HCLG.fst", out)
    ours = Decoder(out, HEADER, neural)(matrices)
    assert_agree(ours, kaldis_words(Lattices(out)))
    before = kaldis_words(first)
    assert any([word.word for word in ours[key]] != [word.word for word in before[key]] for key in before)


@pytest.mark.parametrize("work", ["monophones"], indirect=True)
def test_a_vector_fst_and_an_alignment_lexicon_give_the_same_words(work, tmp_path):
    other = shutil.copytree(work / "graph", tmp_path / "other")
    shell(f"fstconvert --fst_type=vector {work}/graph/HCLG.fst HCLG.fst; rm word_boundary.int", cwd=other)
    shutil.copy(work / "lang/phones/align_lexicon.int", other)
    matrices = utterances(work / "graph")
    assert Decoder(other, HEADER)(matrices) == Decoder(work / "graph", HEADER)(matrices)


def with_new_words(work, phrases=NEW, header=HEADER):
    spelt = [tuple(SpokenWord(word, (tuple(word),)) for word in phrase.split()) for phrase in phrases]
    return Decoder(work / "graph", header).with_words(spelt, 1, -NEW_COST)


def test_spliced_words_are_heard_as_compiled_ones_are(work):
    """With triphones, the splice is only near the compiled graph."""
    matrices = [(str(seed), spoken(work / "all", seed, WORDS + NEW, clarity=4)) for seed in range(40)]
    header = HEADER | {"search": vars(SEARCH) | {"beam": 30}}
    spliced, compiled = with_new_words(work, header=header)(matrices), Decoder(work / "all", header)(matrices)
    ours, theirs = ({(key, *word[:3]) for key, words in each.items() for word in words} for each in (spliced, compiled))
    new = {each for each in theirs if each[1] in NEW}
    assert len(new) > 10
    if work.name.startswith("triphones"):
        assert len({each[:2] for each in new} & {each[:2] for each in ours}) > 0.7 * len({each[:2] for each in new})
    else:
        assert ours == theirs


@pytest.mark.parametrize("work", ["ctc"], indirect=True)
@given(st.lists(st.lists(st.text("abcd", min_size=1, max_size=5), min_size=1, max_size=3), min_size=1, max_size=4))
@settings(max_examples=25)
def test_any_phrases_that_are_clearly_said_are_heard(work, phrases):
    units, words = units_of([WORDS]), [word for phrase in phrases for word in phrase]
    path = [unit for word in words for unit in ["SPACE", *(each for letter in word for each in (letter, "SIL"))]]
    scores = 30 * np.eye(len(units))[[units.index(unit) for unit in path[1:]]]
    heard = with_new_words(work, map(" ".join, phrases))([("u", scores)])["u"]
    assert [word.word for word in heard] == words


@pytest.mark.parametrize("work", ["chain"], indirect=True)
def test_a_word_that_the_graph_has_is_favoured_too(work):
    plain, matrices = (
        Decoder(work / "graph", HEADER),
        [(str(n), spoken(work / "graph", n, clarity=1)) for n in range(20)],
    )
    favouring = plain.with_words([(SpokenWord("ab", (("d", "d", "d"),)),)], 10**30, 3)  # The splice is out of reach.
    before, after = (
        sum(word.word == "ab" for words in each(matrices).values() for word in words) for each in (plain, favouring)
    )
    assert after > before


def test_scores_that_no_path_survives_give_no_lattice(work):
    scores = spoken(work / "graph", 0)
    assert not Decoder(work / "graph", HEADER)([("nan", scores * np.nan), ("never", scores - np.inf)])
