import csv
import json
from pathlib import Path

import numpy as np
import pytest
from inprocess import refusal_here, run_here
from shard_writers import save_parquet
from support import make_data_dir

from espresso_ext import EspressoError, Tokenizer, fit_quantizer, open_store
from espresso_ext.data.datadir import DataDir
from espresso_ext.kaldi.phones import Phones
from espresso_ext.runtime.files import write_lines
from espresso_ext.token_metrics.token_sets import TokenSet, short_names

STEP = "steps/compare_tokens.py"
INPUTS = ["--data-dir", "data", "--alignments", "phones"]


def write_tokens(file, utterances):
    rows = {key: np.reshape(codes, (len(codes), -1)) for key, codes in utterances.items()}
    write_lines(Path(file), (" ".join([key, *(",".join(map(str, row)) for row in rows[key])]) for key in rows))


def write_corpus(speakers, utterances):
    """Each utterance says four phones three times, for 80 ms each. Returns the phones in their order."""
    random = np.random.default_rng(0)
    keys = [f"s{speaker}-{number}" for speaker in range(speakers) for number in range(utterances)]
    said = {key: random.integers(1, 4, 12).cumsum() % 4 for key in keys}
    write_lines(Path("data/wav.scp"), (f"{key} {key}.wav" for key in keys))
    write_lines(Path("data/utt2spk"), (f"{key} {key[:2]}" for key in keys))
    write_tokens("phones", {key: phones.repeat(8) for key, phones in said.items()})
    return said


def compare(*arguments):
    run_here(STEP, *INPUTS, *arguments, "out")
    return json.loads(Path("out/scorecard.json").read_text())


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.full
def test_the_same_information_scores_the_same_at_any_rate_and_number_of_codebooks():
    said, random = write_corpus(3, 6), np.random.default_rng(1)
    rates = {"12.5.txt": 1, "25.txt": 2, "50.txt": 4, "75.txt": 6}
    for name, repeats in rates.items():
        write_tokens(name, {key: np.tile(each.repeat(repeats)[:, None], repeats) for key, each in said.items()})
    write_tokens("=<b>.txt", {f"audio/{key}.flac": random.integers(4, size=48) for key in list(said)[1:]})
    shifts = [f"--frame-shift={name}=1/{name.removesuffix('.txt')}" for name in rates]
    card = compare(*shifts, "--codebook-size", 4, *rates, "=<b>.txt")

    *perfect, noise = card["sets"]
    ideal = {"pnmi": 1, "boundary_f1": 1, "boundary_r_value": 1, "abx_within": 0, "abx_across": 0}
    for row, repeats in zip(perfect, rates.values(), strict=True):
        sizes = {"bit_rate": 25 * repeats**2, "tokens_per_second": 12.5 * repeats}
        expected = ideal | sizes | {"deduplicated_tokens_per_second": 12.5}
        assert {name: row[name] for name in expected} == pytest.approx(expected)
    assert noise["abx_across_interval"][0] < 50 < noise["abx_across_interval"][1] and noise["abx_across_excess"][0] > 30
    assert card["utterances"] == 17 and "no frames for 1 utterances" in card["warnings"][0]
    assert sum("assuming 0.02 s a frame" in warning for warning in card["warnings"]) == 1

    assert sum("ABX on vectors is left out" in warning for warning in card["warnings"]) == 5

    table = list(csv.DictReader(Path("out/scorecard.tsv").read_text().splitlines(), delimiter="\t"))
    assert [row["name"] for row in table] == [*rates, "./=<b>.txt"]
    assert float(table[-1]["abx_across_excess_low"]) == pytest.approx(noise["abx_across_excess"][0], rel=1e-5)
    page = Path("out/scorecard.html").read_text()
    assert "<b>" not in page and "5. =&lt;b&gt;.txt" in page and ": noise" not in page and "<svg" in page
    assert len(Path("out/abx.item").read_text().splitlines()) == 1 + card["abx"]["items"]


@pytest.mark.full
def test_vectors_tell_that_each_speakers_codes_for_a_phone_are_alike():
    write_tokens("t.txt", {key: 4 * int(key[1]) + each.repeat(4) for key, each in write_corpus(2, 4).items()})
    np.save("vectors.npy", np.tile(np.eye(4), (1, 2, 1)))
    [row] = compare("--vectors", "vectors.npy", "t.txt")["sets"]
    assert (row["abx_within"], row["abx_across"], row["vector_abx_across"]) == (0, 50, 0)
    np.save("vectors.npy", np.eye(4)[None])
    assert "shape [1, 8, dimension]" in refusal_here(STEP, *INPUTS, "--vectors", "vectors.npy", "t.txt", "out")


@pytest.mark.full
@pytest.mark.parametrize(
    "utterances, found, warning",
    [(1, [], "too few items for ABX"), (3, ["abx_within"], "too few items for the ABX across speakers")],
)
def test_a_tiny_corpus_gets_the_measures_that_it_has_items_for(utterances, found, warning):
    write_tokens("t.txt", {key: each.repeat(4) for key, each in write_corpus(1, utterances).items()})
    card = compare("t.txt")
    assert [name for name in ("abx_within", "abx_across") if name in card["sets"][0]] == found
    assert card["sets"][0]["boundary_f1"] == 1 and warning in " ".join(card["warnings"])


@pytest.mark.full
def test_transcripts_alone_tell_tokens_that_keep_the_letters_from_noise():
    said, random = write_corpus(5, 6), np.random.default_rng(1)
    texts = {key: "".join("abcd"[each] for each in letters) for key, letters in said.items()}
    texts = {key: f"{text[:5].title()}, {text[5:]}!" for key, text in texts.items()} | {"s1-0": "<noise>"}
    write_lines(Path("data/text"), map(" ".join, texts.items()))
    write_tokens("slow.txt", said)
    write_tokens("noise.txt", {key: random.integers(4, size=48) for key in said})
    arguments = ["--data", "data", "--codebook-size", 4, "noise.txt", "slow.txt", "out"]
    assert "but 0.96 s in noise.txt" in refusal_here(STEP, *arguments)
    printed = run_here(STEP, "--frame-shift", "slow.txt=0.08", *arguments)
    noise, slow = json.loads(Path("out/scorecard.json").read_text())["sets"]
    assert slow["probe_cer"] < 5 and noise["probe_cer"] > 35 and slow["probe_cer_excess"][1] < 0
    assert "leaves out 1 utterances" in printed and "ABX" not in printed
    assert not {"pnmi", "speaker_nmi", "abx_within", "boundary_f1"} & set(slow)
    assert "<svg" in Path("out/scorecard.html").read_text()


@pytest.mark.full
def test_a_tokenizer_on_a_dataset_scores_as_its_stored_tokens_do():
    audio = DataDir(make_data_dir(Path("data"), [4000] * 10)).audio
    rows = [
        {"id": key, "file": each.source, "said": "a b", "speaker": str(int(key[2]) % 2)} for key, each in audio.items()
    ]
    save_parquet(rows, Path("corpus"), 5)
    run_here("steps/dump_features.py", "--encoder", "fbank", "data", "feats")
    fit_quantizer("feats", codebook_size=4).save("km")
    Tokenizer.load("km", dedup=True).save("short")
    run_here("steps/tokenize_features.py", "km", "feats", "tokens")
    arguments = ["--data", "corpus", "tokens", "short", "out"]
    assert "--text-column" in refusal_here(STEP, *arguments)
    assert "is for stored tokens" in refusal_here(STEP, "--frame-shift", 0.08, "--data", "data", "km", "out")
    run_here(STEP, "--text-column", "said", *arguments)
    stored, made = json.loads(Path("out/scorecard.json").read_text())["sets"]
    assert {name for name in stored if stored[name] != made[name]} == {"name", "tokens"}
    assert made["ids_per_second"] == pytest.approx(stored["deduplicated_tokens_per_second"])
    assert made["probe_cer_excess"] == [0, 0] and "speaker_accuracy" in made
    assert "up to date" in run_here(STEP, "--text-column", "said", *arguments)
    Tokenizer.load("km").save("short")
    assert "final ids" not in run_here(STEP, "--text-column", "said", *arguments)


def test_labels_that_spell_the_transcripts_are_letters():
    Path("data").mkdir()
    Path("data/wav.scp").write_text("u u.wav\n")
    for text, labels, unit in [
        ("Ёлка unknown Анна", "SIL ё л л к а SPN а н а SIL", "letter"),
        ("the cat sat", "dh ah k ae t s ae t", "phone"),
        ("ciao chiesa", "ʧ a o k j e z a", "phone"),
    ]:
        write_lines(Path("data/text"), [f"u {text}"])
        write_lines(Path("labels"), [f"u {labels}"])
        assert Phones(Path("labels")).unit(DataDir(Path("data"))) == unit


@pytest.mark.full
def test_a_scorecard_on_letters_says_nothing_of_phones():
    numbers = write_corpus(2, 4)
    said = {key: np.array(list("abcd"))[each] for key, each in numbers.items()}
    write_lines(Path("data/text"), (f"{key} {''.join(each)}" for key, each in said.items()))
    write_tokens("t.txt", {key: each.repeat(4) for key, each in numbers.items()})
    write_tokens("phones", {key: each.repeat(8) for key, each in said.items()})
    assert compare("t.txt")["unit"] == "letter"
    page = Path("out/scorecard.html").read_text().lower()
    assert "letter purity" in page and "phone" not in page


@pytest.mark.full
def test_the_quantizer_that_made_the_tokens_is_found_wherever_it_lies():
    make_data_dir(Path("data"), [8000, 9000])
    run_here("steps/dump_features.py", "--encoder", "fbank", "data", "feats")
    run_here("steps/train_quantizer.py", "--codebook-size", 4, "feats", "models/km")
    run_here("steps/tokenize_audio.py", "models/km", "data", "mine")
    assert TokenSet("", open_store("mine"), None, None).find_vectors() == Path("models/km").absolute()
    run_here("steps/train_quantizer.py", "--codebook-size", 5, "feats", "models/km")
    assert TokenSet("", open_store("mine"), None, None).find_vectors() is None


def test_a_low_rate_token_is_scored_against_each_phone_that_it_overlaps():
    write_tokens("phones", {"u": list("PPQQQQQQ" + "PPPPPPQQ")})
    write_tokens("slow.txt", {"u": [0, 1]})
    printed = run_here("steps/measure_tokens.py", "--alignments", "phones", "--frame-shift", 0.08, "slow.txt", "out")
    assert json.loads(Path("out/measures.json").read_text())["phone_purity"] == 6 / 8 and "s a frame" not in printed
    assert "assuming 0.02 s a frame" in run_here("steps/measure_tokens.py", "--codebook-size", 2, "slow.txt", "out")


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("slow.txt", "about 12 frames a second"),
        ("--frame-shift other.txt=0.08 slow.txt ./fast.txt", "names none of the token sets"),
        ("--scores exp/score slow.txt fast.txt", "names none of the token sets"),
        ("--frame-shift slow.txt=fast slow.txt", "--frame-shift: "),
        ("--frame-shift 0.08 --frame-shift 0.04 slow.txt fast.txt", "given twice"),
        ("--names one slow.txt fast.txt", "2 different names"),
        ("fast.txt ./fast.txt", "given twice"),
        ("fast.txt other.txt", "other.txt has none of the utterances"),
        ("twice.txt", "could be the utterance s0-0"),
    ],
)
@pytest.mark.full
def test_bad_input_is_refused(arguments, message):
    said = write_corpus(1, 1)
    write_tokens("slow.txt", said)
    write_tokens("fast.txt", {key: each.repeat(4) for key, each in said.items()})
    write_tokens("other.txt", {"other": [1, 2]})
    write_tokens("twice.txt", {"a/s0-0.wav": [1], "b/s0-0.wav": [1]})
    assert message in refusal_here(STEP, *INPUTS, *arguments.split(), "out")


def test_a_link_to_a_set_is_no_second_set():
    Path("latest.txt").symlink_to("a.txt")
    with pytest.raises(EspressoError, match="given twice"):
        short_names([Path("a.txt"), Path("latest.txt")])


def test_sets_are_named_by_the_parts_in_which_their_paths_differ():
    paths = ["exp/5/km/tokens/dev", "exp/5/mvq/tokens/dev", "exp/9/km/tokens/dev"]
    assert short_names(list(map(Path, paths))) == ["5/km", "5/mvq", "9/km"]
    assert short_names([Path("a/dev.km"), Path("a/b/dev.km")]) == ["dev.km", "b/dev.km"]
