"""Decoding, scoring and recognition, with a tiny experiment: real Kaldi, noise as speech, and a random network."""

import json
import multiprocessing
import os
import runpy
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from support import ROOT, make_data_dir, make_store, noise, refusal, shell

from espresso_ext import EspressoError, EspressoWarning, Recognizer, cli, open_store
from espresso_ext.acoustic.arguments import model_files
from espresso_ext.acoustic.model import AcousticModel
from espresso_ext.acoustic.networks import Ends, build_network
from espresso_ext.data.audio import Audio
from espresso_ext.data.datadir import write_tables
from espresso_ext.importing.annotations.reading import read_tiers
from espresso_ext.kaldi.programs import model_info
from espresso_ext.recognition.activity import speech_spans
from espresso_ext.recognition.packing import find_recognizer
from espresso_ext.report import page
from espresso_ext.scoring.comparison import references_id
from espresso_ext.stores.spec import CodeSpec

GRID = ["--max-lmwt", 2, "--word-ins-penalty", 0]
SETS = ["dev", "decode-dev", "data", "decode"]
"""dev has the ids and the transcripts of `data`, which is the test set, but other audio."""


@contextmanager
def inside(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        yield folder


def step(script, *arguments):
    """Run a script in this process, and return its exit status."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [script, *map(str, arguments)])
        try:
            cli.run(runpy.run_path(str(ROOT / script))["main"])
        except SystemExit as stop:
            return stop.code
    return 0


def save_model(file, spec, ends):
    torch.manual_seed(0)
    network = build_network("speech_tdnn", {"hidden_sizes": 8, "kernel_sizes": 3, "dilations": 1}, ends)
    network.fc_out.weight.data *= 20
    AcousticModel(network, None, spec).save(file)


def score(out, *flags):
    assert not step("steps/score.py", *GRID, *flags, *SETS, f"{out}/score")
    assert not step("steps/pack_recognizer.py", "graph", "final.pt", "decode-dev", f"{out}/score", f"{out}/recognizer")


def edit_json(file, change):
    stored = json.loads(Path(file).read_text())
    change(stored)
    Path(file).write_text(json.dumps(stored))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    with inside(tmp_path_factory.mktemp("experiment")) as folder:
        make_data_dir(folder / "data", [8000, 12000, 9000])
        Path("lexicon.txt").write_text("A a\nB b\nC b a\n")  # The LM lacks C, as it lacks dev's own words.
        unigrams = "".join(f"-1 {word}\n" for word in ["<s>", "</s>", "A", "B"])
        Path("lm.arpa").write_text(f"\\data\\\nngram 1=4\n\n\\1-grams:\n{unigrams}\n\\end\\\n")
        assert not step("steps/prepare_lang.py", "lexicon.txt", "lang")
        shell("mkdir mono; gmm-init-mono --shared-phones=lang/phones/sets.int lang/topo 3 mono/final.mdl mono/tree")
        assert not step("steps/make_graph.py", "lang", "lm.arpa", "mono", "graph")
        assert not step("steps/dump_features.py", "--encoder", "fbank", "data", "feats")
        spec = open_store("feats").spec
        save_model("final.pt", spec, Ends(spec.dim, model_info(Path("mono/final.mdl"))["pdfs"], ratio=1))
        Path("a:b").mkdir()
        shutil.copy("final.pt", "a:b")
        assert not step("steps/decode.py", "--max-active", 100, "graph", "a:b", "feats", "decode")
        make_data_dir(folder / "dev", [4000] * 3)
        for number in range(3):
            soundfile.write(f"dev/{number}.wav", noise(4000, 10 + number), 16000)
        for name in ("text", "utt2room"):
            Path("dev", name).unlink(missing_ok=True)
            Path("dev", name).symlink_to(f"../data/{name}")
        assert not step("steps/dump_features.py", "--encoder", "fbank", "dev", "feats-dev")
        assert not step("steps/decode.py", "--max-active", 100, "graph", "a:b", "feats-dev", "decode-dev")
        score("exp/first")
    return folder


@pytest.fixture
def work(built, tmp_path):
    with inside(shutil.copytree(built, tmp_path / "a copy:1", symlinks=True)) as folder:
        yield folder


def test_the_recognizer_gives_the_scored_hypotheses_from_a_file_or_from_samples(work, capfd):
    recognizer = Recognizer.load("exp", detect_speech=False)
    rows = [line.split() for line in Path("exp/first/score/hyp.ctm").read_text().splitlines() if line.startswith("u01")]
    transcript = recognizer("data/1.wav")
    assert rows and [(word.word, word.start) for word in transcript.words] == [(row[4], float(row[2])) for row in rows]
    assert transcript.text == " ".join(row[4] for row in rows) and transcript.words[-1].end <= 0.75
    samples, rate = soundfile.read("data/1.wav", dtype="int16")
    assert recognizer(samples, rate) == recognizer((torch.tensor(samples / 32768, requires_grad=True), rate))
    assert recognizer(samples, rate) == transcript == recognizer.to("cpu")({"bytes": Path("data/1.wav").read_bytes()})
    assert (recognizer.frame_shift, recognizer.codebook_size, recognizer.num_codebooks) == (0.01, None, None)
    assert "exp/first/recognizer" in repr(recognizer) and "fbank" in repr(recognizer)
    with pytest.warns(EspressoWarning, match="too short for one frame"):
        assert recognizer(noise(10), 16000).words == recognizer(noise(0), 16000).words == []
    with pytest.raises(EspressoError, match="sample rate"):
        recognizer(samples)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("start", [6, 21])
def test_words_are_given_only_near_speech(work, an4, capfd, start):
    speech = soundfile.read(an4 / "wav/an4_clstk/fash/cen1-fash-b.wav")[0]
    hiss = noise(start * 16000)
    samples = np.concatenate([hiss, speech / np.abs(speech).max(), hiss[:80000]])
    assert Recognizer.load("exp", detect_speech=False)(samples, 16000).words[0].end < start - 1
    words = Recognizer.load("exp")(samples, 16000).words
    assert words and all(word.end > start - 0.5 and word.start < start + 0.5 + len(speech) / 16000 for word in words)
    soundfile.write("mixed.wav", samples, 16000, "FLOAT")
    onset = speech_spans(Audio("mixed", "mixed.wav"))[0].start
    assert not any(word.start < onset - 0.15 and onset + 0.05 < word.end for word in words)
    with pytest.warns(EspressoWarning, match="found no speech"):
        assert Recognizer.load("exp")(hiss, 16000).words == []
    assert capfd.readouterr() == ("", "")


def test_transcribing_prints_or_writes_subtitles_and_textgrids_and_shows_progress(work, capsys, monkeypatch):
    def transcribe(form, *arguments):
        status = step("steps/transcribe.py", "--detect-speech", "false", "--format", form, *arguments)
        return status, *capsys.readouterr()

    monkeypatch.setattr("espresso_ext.runtime.progress._SECONDS_BETWEEN_LINES", 0)
    soundfile.write("long.wav", noise(21 * 16000), 16000)
    assert "transcribing: 50% done" in transcribe("text", "exp", "long.wav")[2]
    said = transcribe("text", "exp", "data/1.wav")[1].split()[1:]
    for form, name in [("srt", "1.srt"), ("vtt", "1.vtt"), ("textgrid", "1.TextGrid")]:
        assert transcribe(form, "--out-dir", "out", "exp", "data/0.wav", "data/1.wav")[:2] == (0, "")
        assert transcribe(form, "exp", "data/1.wav")[1] == Path("out", name).read_text()
        assert said and " ".join(each.text for each in read_tiers(Path("out", name))[0].intervals).split() == said
    assert "already has 1.srt" in transcribe("srt", "--out-dir", "out", "exp", "data/1.wav")[2]
    transcribe("srt", "--out-dir", "out", "exp", shutil.copy("data/1.wav", "Día 1.wav"))
    assert Path("out/Día 1.srt").read_text() == Path("out/1.srt").read_text()
    assert "Give --out-dir" in transcribe("srt", "exp", "data")[2]


def test_subtitles_that_the_user_saves_during_transcription_are_kept(work, capsys):
    """The recording comes from a command, which saves the file once it is run."""
    Path("late").mkdir()
    Path("late/wav.scp").write_text("a data/0.wav\nb echo mine >subs/b.srt; cat data/1.wav |\n")
    Path("late/utt2spk").write_text("a a\nb b\n")
    assert step(
        "steps/transcribe.py", "--detect-speech", "false", "--format", "srt", "--out-dir", "subs", "exp", "late"
    )
    assert "would overwrite subs/b.srt" in capsys.readouterr().err
    assert {file.name: file.read_text() for file in Path("subs").iterdir()} == {"b.srt": "mine\n"}


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.full)])
def test_a_pickled_recognizer_works_in_another_process(work, method):
    recognizer = Recognizer.load("exp", detect_speech=False)
    with multiprocessing.get_context(method).Pool(1, torch.set_num_threads, (1,)) as pool:
        assert pool.apply_async(recognizer, ["data/1.wav"]).get(120) == recognizer("data/1.wav")


def test_recognition_runs_no_program_of_kaldis(work, monkeypatch):
    expected = Recognizer.load("exp", detect_speech=False)("data/1.wav")
    monkeypatch.setenv("PATH", os.defpath)
    assert Recognizer.load("exp", detect_speech=False)("data/1.wav") == expected and os.environ["PATH"] == os.defpath


def test_a_local_encoder_is_packed_and_moves_with_the_recognizer(work, tiny_encoder):
    shutil.copytree(tiny_encoder, "encoder")
    for name in ("dev", "data"):
        assert not step("steps/dump_features.py", "--encoder", "./encoder", "--layer", 1, name, f"own/{name}")
    spec = open_store("own/dev").spec
    save_model("own.pt", spec, Ends(spec.dim, model_info(Path("mono/final.mdl"))["pdfs"], ratio=2))
    for name in ("dev", "data"):
        assert not step("steps/decode.py", "--max-active", 100, "graph", "own.pt", f"own/{name}", f"lat/{name}")
    assert not step("steps/score.py", *GRID, "dev", "lat/dev", "data", "lat/data", "scored")
    assert not step("steps/pack_recognizer.py", "graph", "own.pt", "lat/dev", "scored", "packed")
    shutil.rmtree("encoder")
    heard = Recognizer.load(shutil.move("packed", "elsewhere"), detect_speech=False)("data/1.wav").text
    assert heard and f"u01 {heard}" in Path("scored/hyp.txt").read_text().splitlines()


def test_the_links_in_exp_latest_open_and_count_nothing_twice(work, recwarn):
    Path("exp/latest").mkdir()
    Path("exp/latest/model").symlink_to("../first")
    Path("exp/latest/recognizer").symlink_to("../first/recognizer")
    for folder in ("exp", "exp/latest", "exp/latest/model", "exp/latest/recognizer"):
        recognizer = Recognizer.load(folder, detect_speech=False)
        assert recognizer.path == Path("exp/first/recognizer").resolve()
    assert not [each for each in recwarn if each.category is EspressoWarning]
    Path("exp/latest/recognizer").unlink()
    assert recognizer("data/1.wav").words


@pytest.mark.parametrize("name", ["HCLG.fst", "final.mdl"])
@pytest.mark.parametrize("share", [0, 0.1, 0.5, 0.9])
def test_a_file_that_is_cut_short_is_named(work, name, share):
    content = (file := Path("exp/first/recognizer", name)).read_bytes()
    file.write_bytes(content[: int(share * len(content))])
    with pytest.raises(EspressoError, match=f"{name} is cut short"):
        Recognizer.load("exp/first/recognizer", detect_speech=False)(noise(8000), 16000)


def test_systems_on_other_references_are_not_compared(work, capsys):
    score("exp/second", "--baseline", "exp/first/score")
    assert " first\n" in capsys.readouterr().out
    Path("data/text").write_text("u00 C\nu01 C\nu02 C\n")
    score("exp/third", "--baseline", "exp/first/score")
    table, warnings = capsys.readouterr()
    assert " first\n" not in table and "exp/first/score was scored on other references" in warnings
    assert "worse than the baseline" not in warnings

    edit_json("exp/first/recognizer/recognizer.json", lambda header: header.update(dev_wer=0))
    with pytest.warns(EspressoWarning, match="other dev references: exp/first/recognizer, exp/second/recognizer"):
        assert find_recognizer(Path("exp")) == Path("exp/third/recognizer")
    Path("data/text").write_text("u00 A\nu01 A\nu02 A\n")
    with pytest.warns(EspressoWarning, match="other dev references: exp/third/recognizer"):
        assert find_recognizer(Path("exp")) == Path("exp/first/recognizer")


def test_other_transcripts_and_groups_are_rows_of_the_table_and_the_report(work, capsys):
    Path("data/utt2room").write_text("u00 <hall>\nu01 <hall>\nu02 attic\n")
    Path("heard").write_text("u00 a.\nu01 Oh!\nu02 a\n")
    assert not step("steps/score_transcripts.py", *["data", "heard"] * 2, "exp/own/score")
    capsys.readouterr()
    more = ["--beside", "exp/gmm/score", "--beside", "exp/own/score", "--group-by", "utt2room"]
    assert not step("steps/score.py", *GRID, *more, *SETS, "exp/first/score")
    printed = capsys.readouterr().out
    assert "exp/gmm/score: no scores" in printed and "(up to date)" in printed
    lines = [" ".join(line.split()) for line in printed.splitlines()]
    assert "33.33 33.33 0.0 to 100.0 - - own" in lines and "<hall> " + "50.00 0.0 to 100.0 2 " * 2 + "own" in lines
    assert [line.split()[-1] for line in lines if line.startswith("attic")] == ["own", "first"]
    assert lines[-1] == Path("exp/first/score/best_wer").read_text().strip()

    for name in ("dev", "test"):
        shutil.copytree("data", f"data/{name}", ignore=shutil.ignore_patterns("dev", "test"))
    edit_json("exp/own/score/step.json", lambda record: record["result"]["dev"].update(wer=-1))
    assert not step("steps/make_report.py", "--group-by", "utt2room", ".", "report")
    report = json.loads(Path("report/report.json").read_text())
    assert [(row["kind"] == "transcripts", row["is_focus"]) for row in report["systems"]] == [
        (True, False),
        (False, True),
    ]
    assert [row["test"]["wer"] for row in report["groups"][0]["rows"] if row["system"] == "own"] == [50, 0]
    html = Path("report/report.html").read_text()
    assert "WER by utt2room" in html and "&lt;hall&gt;" in html and ">untrained</text>" in html


def test_the_report_compares_only_systems_with_the_current_dev_and_test_references(work):
    def shown():
        with pytest.warns(EspressoWarning, match="shows no utterances"), pytest.MonkeyPatch.context() as patch:
            patch.setattr(page, "_render", lambda *_: "")  # Plots are slow, and test_sweep.py has them.
            return [row["name"] for row in page.write_report(Path(), None, None, None, Path("report"))[1]]

    shutil.copytree("data", "test")
    Path("test/text").write_text("u00 C\nu01 C\nu02 C\n")
    assert not step("steps/score.py", *GRID, *SETS[:2], "test", "decode", "exp/other-test/score")
    assert shown() == ["other-test"]
    Path("test/text").write_text("u00 B\nu01 B\nu02 B\n")
    assert shown() == ["first"]
    Path("data/text").write_text("u00 C\nu01 C\nu02 C\n")
    score("exp/respelt")
    edit_json("exp/first/score/step.json", lambda record: record["result"]["dev"].update(wer=0))
    assert shown() == ["respelt"]
    assert json.loads(Path("report/report.json").read_text())["other_systems"] == 2


def test_the_scoring_command_replaces_no_file_of_the_users(work):
    score("exp/first", "--command", "run.sh")
    score("exp/first", "--command", "run.sh --seed 1")
    file = Path("exp/first/score/command.txt")
    assert file.read_text() == "run.sh --seed 1\n"
    file.write_text("my notes")
    score("exp/first", "--command", "run.sh --seed 2")
    assert "my notes" in [each.read_text() for each in file.parent.rglob("command.txt")]


def test_ids_that_do_not_match_are_shown_from_both_sides(work, capsys):
    shell("cp -r data other; sed -i s/^u0/v0/ other/{text,wav.scp,utt2spk}; rm -f other/spk2utt other/utt2dur")
    assert step("steps/score.py", *["other", "decode"] * 2, "out")
    assert "u00" in (message := capsys.readouterr().err) and "v00" in message


def test_older_scores_and_recognizers_get_their_references_from_the_error_details(work):
    Path("data/text").write_text("u00 A B A\nu01\nu02 *** 語\n")
    score("exp/old")
    recorded = references_id(Path("exp/old/score"), "test")
    edit_json("exp/old/score/step.json", lambda x: [x["result"][name].pop("references") for name in ("dev", "test")])
    assert references_id(Path("exp/old/score"), "test") == recorded != references_id(Path("exp/first/score"), "test")
    edit_json("exp/old/recognizer/recognizer.json", lambda x: [x.pop("references"), x.update(version=1)])
    score("exp/new")
    with pytest.warns(EspressoWarning, match=r"other dev references: exp/first/recognizer\.$"):
        find_recognizer(Path("exp"))


def test_no_weights_are_tuned_on_test(work, capsys):
    shell("cp -r data copy; sed -i 's| /.*/| copy/|' copy/wav.scp")
    for dev in ("data", "copy"):
        assert step("steps/score.py", *GRID, dev, "decode", "data", "decode", "out")
        assert "the weights would be tuned on test: u00 has the audio of u00 in data" in capsys.readouterr().err
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("speaker", "note"),
    [("other", None), ("u", "are shared between train and dev and test (u)"), ("t", "may be shared between train")],
)
def test_the_table_says_if_speakers_may_be_shared_with_train(work, capsys, speaker, note):
    write_tables(Path("train"), {"wav.scp": {"t": "elsewhere.wav"}, "utt2spk": {"t": speaker}})
    assert not step("steps/score.py", *GRID, "--train", "train", *SETS, "exp/first/score")
    lines = capsys.readouterr().out.splitlines()
    assert note in lines[-3] if note else "note:" not in lines[-3]
    assert lines[-1].startswith("%WER")


def test_the_table_says_if_many_words_are_unknown(work, capsys):
    Path("data/text").write_text("u00 A\nu01 A B\nu02 C\n")
    assert not step("steps/score.py", *GRID, *SETS, "exp/first/score")
    assert "lacks 25.0% of dev's words and 25.0% of test's (OOV): give --language" in capsys.readouterr().out


def test_scores_follow_the_speakers_and_the_segments(work):
    Path("data/utt2spk").write_text("u00 anna\nu01 anna\nu02 ben\n")
    score("exp/first")
    rows = Path("exp/first/score/wer_details/per_spk").read_text().splitlines()[1:]
    assert [row.split()[:2] for row in rows] == [["anna", "2"], ["ben", "1"]]
    Path("data/segments").write_text("".join(f"u0{i} u00 {10 * i + 10} {10 * i + 11}\n" for i in range(3)))
    score("exp/first")
    rows = [line.split() for line in Path("exp/first/score/hyp.ctm").read_text().splitlines()]
    assert rows and all(row[0] == "u00" and float(row[2]) >= 10 for row in rows)


@pytest.mark.parametrize(
    ("script", "flags", "message"),
    [
        ("score", "--max-lmwt 100000000", "from 1 to 1,000"),
        ("score", "--word-ins-penalty 0,nan", "not 'nan'"),
        ("score", "--max-lmwt 1000 --word-ins-penalty 0,1,2,3,4,5,6,7,8,9,10", "11,000 pairs"),
        ("score", "--min-lmwt 13", "which is 12"),
        ("score", "--baseline nowhere", "nowhere is missing"),
        ("score", "--beside decode", "holds the output of decode"),
        ("score", "--group-by spk2age", "spk2age is neither a file nor a table"),
        ("decode", "--acoustic-scale inf", "not 'inf'"),
        ("decode", "--max-active 99999999999", "from 2 to 2,147,483,647"),
        ("decode", "--lattice-beam 1e300", "to 10000"),
    ],
)
def test_bad_options_are_refused_before_any_work(work, capsys, script, flags, message):
    inputs = SETS if script == "score" else ["graph", "final.pt", "feats"]
    assert step(f"steps/{script}.py", *flags.split(), *inputs, "out")
    assert message in capsys.readouterr().err and not Path("out").exists()


def test_a_pipe_sign_in_a_path_is_refused_by_name_and_a_colon_works(work):
    shutil.copytree("graph", "gr|aph")
    assert "gr|aph/HCLG.fst has a |" in refusal("steps/decode.py", "gr|aph", "final.pt", "feats", "out")
    assert not Path("out").exists()
    assert model_files("a:b:final.pt:a:b") == [Path("a:b/final.pt"), Path("final.pt"), Path("a:b/final.pt")]


@pytest.fixture
def tokens(tmp_path):
    with inside(tmp_path):
        arrays = {key: np.arange(2 * size, dtype=np.uint8).reshape(-1, 2) % 9 for key, size in {"a": 5, "é": 8}.items()}
        store = make_store(tmp_path / "tokens", arrays, codes=CodeSpec("mvq", 2, 9, "q" * 16))
        save_model("final.pt", store.spec, Ends(2, 4, 9, ratio=2))
        assert not step("utils/convert_store.py", "--to", "ark", "tokens", ".")
        assert not step("steps/dump_posteriors.py", "final.pt", "tokens", "ark,scp:post.ark,post.scp")
        yield store


@pytest.mark.parametrize(
    "inputs", ["scp:tokens.scp", "tokens.scp", "ark,s,cs:tokens.ark", "ark:copy-feats scp:tokens.scp ark:- |"]
)
def test_posteriors_take_tokens_through_any_rspecifier(tokens, capsys, inputs):
    assert not step("steps/dump_posteriors.py", "final.pt", inputs, "ark:again.ark")
    assert Path("again.ark").read_bytes() == Path("post.ark").read_bytes()
    assert ("does not name its quantizer" in capsys.readouterr().err) == inputs.endswith("|")


@pytest.mark.parametrize("value", ["9", "-1", "0.5"])
def test_unnamed_tokens_must_be_codes_of_the_model(tokens, capsys, value):
    assert step("steps/dump_posteriors.py", "final.pt", f"ark:echo 'u [ 1 {value} ]' |", "ark:out.ark")
    assert f"utterance u: {value} is not a token from 0 to 8" in capsys.readouterr().err
    assert not Path("out.ark").exists()


@pytest.mark.parametrize("output", ["ark:tokens.ark", "ark,t:final.pt", "ark,scp:new.ark,tokens.scp", "ark:notes"])
def test_posteriors_replace_no_input_and_no_file_of_the_users(tokens, output):
    Path("notes").write_text("mine")
    before = {file: file.read_bytes() for file in Path().glob("[!.]*") if file.is_file()}
    assert step("steps/dump_posteriors.py", "final.pt", "scp:tokens.scp", output)
    assert {file: file.read_bytes() for file in before} == before


def test_kaldi_io_reads_our_archives_and_we_read_its(tokens):
    """It runs in a process of its own, because importing it changes PATH."""
    code = """import kaldi_io
for name in ("tokens", "post"):
    by_scp = dict(kaldi_io.read_mat_scp(f"{name}.scp"))
    with open(f"{name}-copy.ark", "wb") as copy:
        for key, matrix in kaldi_io.read_mat_ark(f"{name}.ark"):
            assert (matrix == by_scp[key.encode("latin1").decode()]).all()
            kaldi_io.write_mat(copy, matrix, key)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    np.testing.assert_equal(dict(open_store("tokens-copy.ark")), dict(tokens))
    assert Path("post-copy.ark").read_bytes() == Path("post.ark").read_bytes()
    for key, matrix in open_store("post-copy.ark").items():
        np.testing.assert_allclose(np.exp(matrix).sum(1), np.ones(2 * len(tokens[key])), rtol=1e-5)
