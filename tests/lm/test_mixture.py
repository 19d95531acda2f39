import gzip
import math
import random
from collections import Counter

import pytest
from arpa_files import arpa
from hypothesis import given, settings
from hypothesis import strategies as st
from support import refusal, run, shell

from espresso_ext.data.datadir import write_tables
from espresso_ext.data.held_out.sentences import HeldOutText
from espresso_ext.kaldi.programs import quote
from espresso_ext.lm.arpa import arpa_entries, read_unigrams, rename_words
from espresso_ext.lm.lexicon import read_lexicon
from espresso_ext.lm.mixture import Mixture

WORDS = [f"w{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]


def speak(style, count, seed=0):
    """Sentences from a Markov chain, in which the style decides which words are likely to follow each other."""
    generator, sentences = random.Random(seed), []
    for _ in range(count):
        numbers = [0]
        for _ in range(generator.randint(3, 8)):
            numbers.append((numbers[-1] * style + int(generator.expovariate(0.4))) % len(WORDS))
        sentences.append([WORDS[number] for number in numbers[1:]])
    return sentences


class Reference:
    """An ARPA file, evaluated by its definition."""

    def __init__(self, file):
        self.grams = {tuple(words): (float(own), float(*backoff)) for own, words, backoff in arpa_entries(file)}

    def __call__(self, *gram):
        if gram in self.grams:
            return 10 ** self.grams[gram][0]
        return 10 ** self.grams.get(gram[:-1], (0, 0))[1] * self(*gram[1:])

    def perplexity(self, sentences):
        marked = [("<s>", *words, "</s>") for words in sentences]
        grams = [each[: end + 1] for each in marked for end in range(1, len(each)) if (each[end],) in self.grams]
        return math.exp(-sum(math.log(self(*gram)) for gram in grams) / len(grams))


def mix(file, train, dev, texts=(), lms=(), vocabulary=WORDS, order=3, max_ngrams=None, min_count=1):
    mixture = Mixture(train, dev, HeldOutText([]))
    for text in texts:
        mixture.add_text("text", text)
    for lm in lms:
        mixture.add_arpa(lm, {word: word for word in read_unigrams(lm)})
    return mixture.write(file, vocabulary, order, max_ngrams, min_count)


TEXTS = st.lists(st.lists(st.sampled_from("abcde"), min_size=1, max_size=6), min_size=1, max_size=12)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(TEXTS, TEXTS, TEXTS, TEXTS, st.integers(1, 4), st.integers(1, 4), st.none() | st.integers(7, 40))
def test_any_mixture_is_a_proper_lm_of_the_reported_size_and_perplexity(
    tmp_path_factory, train, dev, text, other, order, other_order, limit
):
    folder = tmp_path_factory.mktemp("lm")
    (folder / "other").write_text("\n".join(arpa(other, set().union(*other), other_order)))
    report = mix(folder / "lm", train, dev, [text], [folder / "other"], "abcdz", order, limit)
    lm = Reference(folder / "lm")
    assert report["ngrams"] == len(lm.grams) <= (limit or math.inf)
    assert report["perplexity"] == pytest.approx(lm.perplexity(dev), rel=1e-4)
    for gram in lm.grams:
        assert sum(lm(*gram, word) for word in [*"abcdz", "</s>"]) == pytest.approx(1, abs=1e-4)
        assert len(gram) == 1 or (gram[1:] in lm.grams and gram[:-1] in lm.grams)


def test_the_perplexity_is_the_one_that_kaldi_computes(tmp_path):
    dev = speak(3, 50, 1)
    report = mix(tmp_path / "lm", speak(3, 60), dev, [speak(3, 300, 2), speak(5, 300)], order=4, max_ngrams=900)
    numbers = {word: str(number) for number, word in enumerate(["<s>", "</s>", *WORDS], 1)}
    rename_words(tmp_path / "lm", numbers, tmp_path / "numbered")
    with (tmp_path / "lattices").open("w") as file:
        for key, words in enumerate(dev):
            arcs = "".join(f"{state} {state + 1} {numbers[word]} 0,0,\n" for state, word in enumerate(words))
            file.write(f"u{key}\n{arcs}{len(words)} 0,0,\n\n")
    costs = shell(
        f"cd {quote(tmp_path)}; arpa-to-const-arpa --bos-symbol=1 --eos-symbol=2 numbered G.carpa; "
        "lattice-lmrescore-const-arpa ark:lattices G.carpa ark:- | nbest-to-linear ark:- ark:ali ark:words ark,t:-"
    ).split()[1::2]
    kaldi = math.exp(sum(map(float, costs)) / sum(len(words) + 1 for words in dev))
    assert len(costs) == len(dev) and report["perplexity"] == pytest.approx(kaldi, rel=1e-4)


def test_one_text_gives_modified_kneser_ney(tmp_path):
    text = [[f"{word}{number % 3}" for word in words] for number, words in enumerate(speak(3, 120))]
    mix(tmp_path / "lm", text, text, vocabulary=set().union(*text), order=2)
    counts = Counter(pair for words in text for pair in zip(["<s>", *words], [*words, "</s>"], strict=True))
    n, lm = Counter(counts.values()), Reference(tmp_path / "lm")
    discount = {k: k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k] for k in (1, 2, 3)}
    for (first, second), count in counts.items():
        after = [each for pair, each in counts.items() if pair[0] == first]
        spread = sum(discount[min(each, 3)] for each in after) * lm(second)
        assert lm(first, second) == pytest.approx((count - discount[min(count, 3)] + spread) / sum(after), rel=1e-4)


def test_rare_ngrams_of_the_highest_order_are_left_out(tmp_path):
    mix(tmp_path / "lm", text := speak(3, 100), text, order=2, min_count=3)
    counts = Counter(pair for words in text for pair in zip(["<s>", *words], [*words, "</s>"], strict=True))
    lm = Reference(tmp_path / "lm")
    assert {gram for gram in lm.grams if len(gram) == 2} == {pair for pair, count in counts.items() if count >= 3}
    assert sum(lm("wa", word) for word in [*WORDS, "</s>"]) == pytest.approx(1, abs=1e-4)


def test_the_weights_follow_dev(tmp_path):
    dev = speak(3, 300, 1) + speak(5, 100, 2)
    report = mix(tmp_path / "lm", speak(7, 500), dev, [speak(3, 3000, 3), speak(5, 3000, 4)])
    weights = [source["weight"] for source in report["sources"]]
    assert weights == pytest.approx([0, 0.75, 0.25], abs=0.08)
    assert report["perplexity"] < min(source["perplexity"] for source in report["sources"])


def test_an_arpa_file_keeps_its_own_probabilities_and_order(tmp_path):
    (other := tmp_path / "other").write_text("\n".join(arpa(speak(3, 400), WORDS, 4, min_count=2)))
    report = mix(tmp_path / "lm", speak(5, 20), dev := speak(3, 50, 1), lms=[other], order=2)
    assert report["sources"][1]["perplexity"] == pytest.approx(Reference(other).perplexity(dev), rel=1e-4)
    assert max(map(len, Reference(tmp_path / "lm").grams)) == 4


def test_pruning_keeps_the_ngrams_whose_loss_would_add_the_most_relative_entropy(tmp_path):
    train, words = speak(3, 300), [*WORDS, "</s>"]
    mix(tmp_path / "whole", train, train, order=2)
    mix(tmp_path / "pruned", train, train, order=2, max_ngrams=128)
    lm, counts = Reference(tmp_path / "whole"), Counter(word for each in train for word in ["<s>", *each])

    def loss(first, second):
        others = [word for word in words if word == second or (first, word) not in lm.grams]
        backoff = sum(lm(first, word) for word in others) / sum(map(lm, others))
        return counts[first] * sum(lm(first, each) * math.log(lm(first, each) / backoff / lm(each)) for each in others)

    best = sorted((gram for gram in lm.grams if len(gram) == 2), key=lambda gram: -loss(*gram))[:100]
    assert {gram for gram in Reference(tmp_path / "pruned").grams if len(gram) == 2} == set(best)


@pytest.fixture
def sets(tmp_path):
    for name, text in {"train": "the cat sat on the mat", "dev": "the moth sat", "test": "a hen came home"}.items():
        write_tables(tmp_path / name, {"wav.scp": {"u": "u.wav"}, "text": {"u": text}})
    return [tmp_path / name for name in ("train", "dev", "test", "dict")]


def test_the_step_mixes_a_folder_without_the_sentences_of_dev_and_test(tmp_path, sets):
    (more := tmp_path / "more").mkdir()
    (more / "a.txt").write_bytes("\ufeffA hen came home!\r\n\r\nThe moth sat.\r\nThe sea sat, the sea.\r\n".encode())
    (more / "b.gz").write_bytes(gzip.compress("\n".join(arpa([["THE", "NOSE"]], {"THE", "NOSE"}, 2)).encode()))
    printed = run("steps/make_dictionary.py", "--mix", more, *sets).stdout
    assert set(read_unigrams(sets[-1] / "lm.arpa")) == {"the", "cat", "sat", "on", "mat", "sea", "nose"}
    perplexity = Reference(sets[-1] / "lm.arpa").perplexity([["the", "moth", "sat"]])
    assert f"perplexity {perplexity:.1f} on dev" in printed and "33.3% in dev" in printed
    assert "removed 7 words that repeat transcripts of dev or test" in printed


def test_transcripts_are_removed_with_their_ids_and_words_that_cannot_be_spelt_are_named(tmp_path, sets):
    (tmp_path / "text").write_text("u the moth sat\nu a hen came home\nthe sea, the zoo\n")
    done = run("steps/make_dictionary.py", "--mix", tmp_path / "text", *sets)
    assert set(read_unigrams(sets[-1] / "lm.arpa")) == {"the", "cat", "sat", "on", "mat", "sea"}
    assert "removed 9 words" in done.stdout and "because they have no pronunciation: zoo." in done.stderr
    done = run("steps/make_dictionary.py", "--mix", tmp_path / "text", "--max-words", 2, *sets)
    assert "as many words as --max-words allows" in done.stderr


def test_the_vocabulary_is_the_likeliest_words_that_have_a_pronunciation(tmp_path, sets):
    words = ["the", "cat", "sat", "on", "mat", "sea", "zoo", "moth"]
    (tmp_path / "lexicon").write_text("".join(f"{word} {' '.join(word.upper())}\n" for word in words))
    (tmp_path / "text").write_text("sea sea sea sea sea sat sat sat the the the\n" + "unsaid " * 6)
    options = ["--lexicon", tmp_path / "lexicon", "--guess-pronunciations", "false"]
    options += ["--mix", tmp_path / "text", "--max-words"]
    for limit, expected in ((2, {"the", "sat"}), (6, set(words[:6])), (99, set(words))):
        run("steps/make_dictionary.py", *options, limit, *sets)
        assert set(read_unigrams(sets[-1] / "lm.arpa")) == expected
        assert set(read_lexicon(sets[-1] / "lexicon.txt")) == set(words)


@pytest.mark.full
def test_options_that_cannot_be_met_are_refused(tmp_path, sets):
    (tmp_path / "empty").mkdir()
    for options, message in (
        (["--mix", tmp_path / "empty"], "has no files"),
        (["--mix", tmp_path / "absent"], "does not exist"),
        (["--max-ngrams", 6], "--max-ngrams 6 leaves no room"),
        (["--max-words", 6, "--lm", sets[0] / "text"], "Give that file as --mix"),
    ):
        assert message in refusal("steps/make_dictionary.py", *options, *sets)
