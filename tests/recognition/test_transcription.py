"""An encoder's own transcripts, against those of transformers."""

import json
import string

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from inprocess import refusal_here, run_here
from support import make_data_dir, tiny_model

from espresso_ext.data.audio import Audio
from espresso_ext.data.datadir import DataDir
from espresso_ext.data.tables import read_table, write_table
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.feature_source import FeatureSource
from espresso_ext.recognition.encoder_heads.ctc import CtcHead
from espresso_ext.recognition.encoder_heads.head import CannotTranscribe
from espresso_ext.recognition.encoder_heads.whisper import WhisperDecoder, loop_period, without_loop

STEP, WHISPER = "steps/transcribe_with_encoder.py", "openai/whisper-tiny"


def tiny_ctc(folder, **changes):
    """Save a random model with a CTC head, and return a function that transcribes as transformers does."""
    import transformers

    tiny_model(folder, "Wav2Vec2ForCTC", vocab_size=29, pad_token_id=28, **changes)
    symbols = [*string.ascii_uppercase, "|", "[UNK]", "[PAD]"]
    (folder / "vocab.json").write_text(json.dumps({symbol: number for number, symbol in enumerate(symbols)}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json", unk_token="[UNK]", pad_token="[PAD]")
    tokenizer.save_pretrained(folder)
    model = transformers.Wav2Vec2ForCTC.from_pretrained(folder)

    def transcribe(wave):
        inputs = transformers.Wav2Vec2FeatureExtractor()(wave, sampling_rate=16000, return_tensors="pt")
        return tokenizer.decode(model(**inputs).logits[0].argmax(1)).replace("[UNK]", "").split()

    return transcribe


def texts(folder):
    return {key: text.split() for key, text in read_table(folder / "text", "utterance [words...]").items()}


@pytest.mark.parametrize("changes", [{}, {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}], ids=str)
def test_a_ctc_head_gives_the_text_of_transformers(tmp_path, changes):
    expected = tiny_ctc(tmp_path / "model", **changes)
    audio = DataDir(make_data_dir(tmp_path / "data", [32000, 100, 9000])).audio
    checkpoint = Checkpoint.open(str(tmp_path / "model"))
    head, source = CtcHead.open(checkpoint), FeatureSource(checkpoint, 3, "fp32", "cpu")
    first, too_short, last = (each.text.split() for each in head.transcribe(source, audio, tmp_path / "c", [audio]))
    assert [first, last] == [expected(audio[key].read(16000)) for key in ("u00", "u02")]
    assert len("".join(first)) > 20 and too_short == []


def test_a_ctc_head_needs_no_tokenizer_config(tmp_path):
    tiny_ctc(tmp_path)
    expected = CtcHead.open(Checkpoint.open(str(tmp_path))).letters
    (tmp_path / "tokenizer_config.json").unlink()
    (tmp_path / "vocab.json").write_text((tmp_path / "vocab.json").read_text().replace("[PAD]", "_"))
    assert CtcHead.open(Checkpoint.open(str(tmp_path))).letters == expected and len(expected) == 27


@pytest.mark.full
def test_an_interrupted_run_resumes_with_other_jobs(tmp_path):
    expected, data = tiny_ctc(tmp_path / "model"), make_data_dir(tmp_path / "data", [31 * 16000] * 2)
    call = (
        STEP,
        "--encoder",
        tmp_path / "model",
        "--precision",
        "fp32",
        "--language",
        "fil",
        data,
        out := tmp_path / "out",
    )
    refusal_here(*call, "--cmd", "false")
    (out / "partial/.part.0.json").write_text('{"u00": ["FROM THE FIRST RUN", null]}')
    run_here(*call, "--nj", 2)
    assert texts(out) == {
        "u00": ["FROM", "THE", "FIRST", "RUN"],
        "u01": expected(DataDir(data).audio["u01"].read(16000)),
    }
    assert "up to date" in run_here(*call)


def test_an_encoder_that_cannot_transcribe_says_why_and_the_scoring_goes_on(tmp_path, tiny_encoder):
    data, out = make_data_dir(tmp_path / "data", [800]), tmp_path / "out"
    tiny_model(tmp_path / "bare", "Wav2Vec2ForCTC")
    for encoder, reason in [("fbank", "no CTC head"), (tiny_encoder, "no CTC head"), (tmp_path / "bare", "vocab.json")]:
        assert (
            reason
            in run_here(STEP, "--encoder", encoder, "--language", "ru", data, out).partition("cannot transcribe")[2]
        )
    assert "nothing to score" in run_here("steps/score_transcripts.py", data, out, data, out, tmp_path / "score")
    assert not (out / "text").exists() and not (tmp_path / "score").exists()


@pytest.mark.full
def test_whisper_gives_the_text_of_transformers_and_cuts_no_long_audio(tmp_path, an4):
    import transformers

    files = sorted(an4.glob("**/an4test_clstk/fcaw/*"))[:3]
    (data := tmp_path / "data").mkdir()
    write_table(data / "wav.scp", {f"u{number}": file for number, file in enumerate(files)})
    waves = {key: each.read(16000) for key, each in DataDir(data).audio.items()}
    long = np.concatenate([waves["u0"], np.zeros(30 * 16000 - len(waves["u0"])), waves["u1"]])
    soundfile.write(tmp_path / "long.wav", long, 16000)
    write_table(data / "wav.scp", {f"u{number}": file for number, file in enumerate([*files, tmp_path / "long.wav"])})
    run_here(STEP, "--encoder", WHISPER, "--language", "en", "--precision", "fp32", data, tmp_path / "out")
    found = texts(tmp_path / "out")

    folder = Checkpoint.open(WHISPER).files[0].parent
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
    inputs = transformers.WhisperFeatureExtractor()(list(waves.values()), sampling_rate=16000, return_tensors="pt")
    with torch.no_grad():
        tokens = model.generate(**inputs, language="en", task="transcribe")
    expected = transformers.WhisperTokenizer.from_pretrained(folder).batch_decode(tokens, skip_special_tokens=True)
    assert [found[key] for key in waves] == [text.split() for text in expected]

    def letters(words):
        return "".join(filter(str.isalnum, "".join(words).lower()))

    assert letters(found["u3"]).startswith(letters(found["u0"])[:4])
    assert letters(found["u3"]).endswith(letters(found["u1"])[-4:])


@pytest.mark.full
def test_whisper_refuses_an_unknown_language(tmp_path):
    call = (STEP, "--encoder", WHISPER, make_data_dir(tmp_path / "data", [800]), tmp_path / "out")
    assert "no language 'english'" in refusal_here(*call, "--language", "English")


@pytest.fixture
def whisper_copy(tmp_path):
    """A folder of links to the model's files."""
    checkpoint, folder = Checkpoint.open(WHISPER), tmp_path / "whisper"
    folder.mkdir()
    files = WhisperDecoder.open(checkpoint, "en").files.values()
    for file in (*files, *checkpoint.files, checkpoint.files[0].with_name("config.json")):
        (folder / file.name).symlink_to(file)
    return folder


def change_generation(folder, **changes):
    config = json.loads((file := folder / "generation_config.json").read_text())
    file.unlink()
    file.write_text(json.dumps(config | changes))


@pytest.mark.full
@pytest.mark.parametrize("change", ["transformers 4", "no generation config", "max_length", "max_new_tokens"])
def test_whisper_gives_the_same_text_however_it_was_saved(tmp_path, an4, whisper_copy, change):
    import tokenizers

    speech = Audio("u", str(min(an4.glob("**/an4test_clstk/fcaw/*")))).read(16000)
    soundfile.write(tmp_path / "long.wav", np.pad(speech, (0, 31 * 16000 - len(speech))), 16000)
    soundfile.write(tmp_path / "short.wav", speech, 16000)
    audio = {key: Audio(key, str(tmp_path / f"{key}.wav")) for key in ("short", "long")}

    def transcripts():
        checkpoint = Checkpoint.open(str(whisper_copy))
        head, source = WhisperDecoder.open(checkpoint, "en"), FeatureSource(checkpoint, 4, "fp32", "cpu")
        return list(head.transcribe(source, audio, tmp_path / "choice", [list(audio)]))

    expected = transcripts()
    if change == "transformers 4":
        tokenizer = tokenizers.Tokenizer.from_file(str(whisper_copy / "tokenizer.json"))
        tokenizer.model.save(str(whisper_copy))
        added = {token.content: number for number, token in tokenizer.get_added_tokens_decoder().items()}
        (whisper_copy / "added_tokens.json").write_text(json.dumps(added))
        (whisper_copy / "tokenizer.json").unlink()
    elif change == "no generation config":
        (whisper_copy / "generation_config.json").unlink()
    else:
        change_generation(whisper_copy, **{change: 2})
    assert transcripts() == expected and len(expected[0].text) > 12


@pytest.mark.full
def test_no_language_of_wordfreq_stops_whisper(whisper_copy):
    import wordfreq

    checkpoint, languages = Checkpoint.open(str(whisper_copy)), [*wordfreq.available_languages(), "pt-br"]
    codes = {each: WhisperDecoder.open(checkpoint, each).prompt["language"] for each in languages}
    assert (codes["ru"], codes["nb"], codes["fil"], codes["pt-br"]) == ("ru", "no", "tl", "pt")
    change_generation(whisper_copy, is_multilingual=False)
    for language in set(languages) - {"en"}:
        with pytest.raises(CannotTranscribe, match="does not know the language"):
            WhisperDecoder.open(checkpoint, language)


@given(st.lists(st.integers(0, 9), max_size=20), st.lists(st.integers(10, 99), min_size=1, max_size=30, unique=True))
def test_a_loop_is_cut_to_one_round_and_a_few_repeats_are_kept(start, phrase):
    assert without_loop(start + phrase * 48 + phrase[: 2 % len(phrase)]) == start + phrase
    assert not loop_period(start + phrase * 3) and without_loop(start + phrase * 3) == start + phrase * 3
