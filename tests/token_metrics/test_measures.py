import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy
from sklearn import metrics
from sklearn.naive_bayes import MultinomialNB
from support import blobs, make_store, refusal, run

from espresso_ext import EspressoError, load_quantizer, open_store
from espresso_ext.kaldi.phones import Phones
from espresso_ext.runtime.files import write_lines
from espresso_ext.scoring.details import errors_of, read_alignments, write_details
from espresso_ext.scoring.wer import Errors
from espresso_ext.token_metrics import information

STEP = "steps/measure_tokens.py"
SENTENCE = st.lists(st.sampled_from(["a", "bb", "<script>", "ref", "#csid"]), max_size=5)


@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 7)), min_size=2).filter(lambda p: len({a for a, _ in p}) > 1)
)
def test_phone_measures_are_scikit_learns(pairs):
    phones, codes = np.transpose(pairs)
    table = metrics.cluster.contingency_matrix(phones, codes) / len(pairs)
    expected = {"phone_purity": table.max(0).sum(), "cluster_purity": table.max(1).sum()}
    expected["pnmi"] = metrics.homogeneity_score(phones, codes)
    assert information.phone_measures(information.joint_counts(phones, codes, 5, 8)) == pytest.approx(
        expected, abs=1e-9
    )


def test_the_speaker_classifier_is_scikit_learns():
    random = np.random.default_rng(0)
    voices = [[random.choice(12, (9, 1), p=shares) for _ in range(20)] for shares in random.dirichlet([3] * 12, 6)]
    counts = np.array([[np.bincount(each[:, 0], minlength=12) for each in voice] for voice in voices])
    (train, test), labels = (counts[:, half::2].reshape(-1, 12) for half in (0, 1)), np.arange(6).repeat(10)
    expected = MultinomialNB(alpha=0.1).fit(train, labels).score(test, labels)
    assert information.speaker_accuracy(voices, 12) == pytest.approx((expected, 1 / 6)) and 0.2 < expected < 0.9


def measured(folder, *arguments):
    run(STEP, *arguments, folder / "out")
    return json.loads((folder / "out/measures.json").read_text())


def test_a_case_worked_by_hand_in_huberts_files(tmp_path):
    files = {
        "dev.km": "0 0 1 1\n0 0 2 3\n",
        "dev.tsv": "/audio\nx/a.flac\t1600\nx/b.flac\t1600\n",
        "noisy.km": "0 0 0 1\n0 0 3 3\n",
        "noisy.tsv": "/audio\nx/a.flac\t1600\nx/b.flac\t1600\n",
        "phones": "a P P P P Q Q Q Q\nb P P Q Q Q Q Q Q\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    known = ["--alignments", tmp_path / "phones", "--noisy", tmp_path / "noisy.km", "--codebook-size", 8]
    found = measured(tmp_path, *known, tmp_path / "dev.km")
    # The codes' shares are 1/2, 1/4, 1/8 and 1/8. Without repeats they are 0 1 and 0 2 3, in 0.16 s.
    expected = {"bit_rate": 150, "entropy_bit_rate": 87.5, "codebook_use": 0.5, "perplexity": 2**1.75}
    expected |= {"deduplicated_bit_rate": entropy([2, 1, 1, 1], base=2) * 5 / 0.16}
    expected |= {"phone_purity": 7 / 8, "cluster_purity": 5 / 8, "pnmi": 1 - entropy([3, 1]) / 2 / entropy([3, 5])}
    expected |= {"noise_agreement": 6 / 8, "noise_edit_distance": 1 / 5}
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert "--frame-shift" in refusal(STEP, *known, "--frame-shift", 0.1, tmp_path / "dev.km", tmp_path / "out")


def test_an_empty_file_of_alignments_is_refused_as_such(tmp_path):
    (tmp_path / "phones").write_text("u1\n")
    with pytest.raises(EspressoError, match="phones holds no alignments"):
        Phones(tmp_path / "phones")


@pytest.mark.full
def test_the_error_and_the_probe_take_all_the_codebooks(tmp_path):
    features = make_store(tmp_path / "feats", {f"u{i}": blobs(400, i) for i in range(250)})
    run("steps/train_quantizer.py", "--num-codebooks", 2, "--codebook-size", 4, features.path, tmp_path / "q")
    run("steps/tokenize_features.py", tmp_path / "q", features.path, tmp_path / "tokens")
    tokens = open_store(tmp_path / "tokens")
    write_lines(tmp_path / "phones", (" ".join([key, *map(str, tokens[key][:, 1].repeat(2))]) for key in tokens))
    # The error is measured on 20,000 frames at most, and the probe needs more than that.
    features = make_store(tmp_path / "fewer", {key: features[key] for key in list(features)[:50]})
    known = ["--quantizer", tmp_path / "q", "--features", features.path, "--alignments", tmp_path / "phones"]
    found = measured(tmp_path, *known, tokens.path)
    frames, codes = (np.concatenate([store[key] for key in features]) for store in (features, tokens))
    rebuilt = load_quantizer(tmp_path / "q").decode(codes)
    explained = metrics.r2_score(frames.astype(float), rebuilt, multioutput="variance_weighted")
    assert found["reconstruction_error"] == pytest.approx(1 - explained, rel=1e-4)
    assert found["pnmi"] < 0.9 and found["by_codebook"][1]["pnmi"] == pytest.approx(1) and found["probe_error"] < 0.02


@given(st.lists(st.tuples(SENTENCE.filter(bool), SENTENCE), min_size=1))
def test_the_details_of_a_score_give_back_its_errors(tmp_path_factory, pairs):
    references, hypotheses = ({f"u{i}": pair[side] for i, pair in enumerate(pairs)} for side in (0, 1))
    write_details(folder := tmp_path_factory.mktemp("details"), references, hypotheses, {})
    found, expected = errors_of(read_alignments(folder)), Errors.count(references, hypotheses)
    assert (found.total, found.wer) == (expected.total, expected.wer)


def test_character_errors_leave_out_spaces_and_a_difference_is_paired():
    assert Errors.count_characters({"u": ["ab", "cd"]}, {"u": ["a", "bxd"]}).wer == 25
    hard = np.array([[10, 0, 0, errors] for errors in range(9)] * 5)
    worse = Errors(hard + np.array([0, 1, 0, 0]))
    assert worse.interval()[0] < Errors(hard).interval()[1] and worse.minus(Errors(hard)).interval() == (10, 10)
