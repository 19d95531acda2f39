"""What comes after the recipe's first WER: other models, other LMs, one's own Kaldi dirs, and new audio."""

import json
import re
import shlex
import shutil
import subprocess

import numpy as np
import pytest
import soundfile
from support import RECIPE, ROOT, refusal, run, shell, tiny_causal_lm

from espresso_ext import open_store
from espresso_ext.data.datadir import DataDir
from espresso_ext.data.tables import read_table
from espresso_ext.kaldi.chain import Numerators
from espresso_ext.scoring.wer import Errors

TRANSCRIBE = "steps/transcribe.py"


def transcripts(file):
    return {key: words.split() for key, words in read_table(file, "utterance [words...]").items()}


def result(folder):
    return json.loads((folder / "step.json").read_text())["result"]


@pytest.mark.full
def test_lf_mmi_learns_and_is_decoded_with_its_own_graph_and_scales(exp, chain, tmp_path):
    assert result(chain / "score")["test"]["wer"] < 50
    assert result(chain / "decode/test")["lattices"]["search"]["acoustic_scale"] == 1
    message = refusal("steps/decode.py", exp.gmm / "graph", chain, exp.tokens / "test", tmp_path / "a")
    assert len(set(re.findall(r"(\d+) pdfs", message))) == 2


@pytest.mark.full
def test_lf_mmi_advises_cross_entropy_if_no_dev_utterance_has_a_graph(exp, chain, tmp_path):
    dev, made = shutil.copytree(exp.work / "data/dev", tmp_path / "dev"), exp.work / "exp/chain"
    (dev / "text").write_text((dev / "text").read_text().replace("\n", " unheard-of\n"))
    run("steps/make_numerators.py", dev, exp.work / "data/lang", made / "tree", tmp_path / "graphs")
    sets = [exp.tokens / "train", made / "numerators/train", exp.tokens / "dev", tmp_path / "graphs"]
    message = refusal("steps/train_am.py", "--criterion", "lattice_free_mmi", *sets, tmp_path / "model")
    assert "never had" in message and "--criterion cross_entropy" in message


@pytest.mark.full
def test_plain_fairseq_train_learns_lf_mmi_from_espressos_json(exp, chain, tmp_path):
    numerators = Numerators(exp.work / "exp/chain/numerators/dev")
    run("utils/convert_store.py", "--to", "ark", exp.feats / "dev", tmp_path)
    features = read_table(tmp_path / "dev.scp", "utterance place...")
    entries = {key: {"feat": features[key], "numerator_fst": place} for key, place in numerators.places.items()}
    (tmp_path / "valid.json").write_text(json.dumps(entries))
    flags = f"""--task speech_recognition_hybrid --num-targets {numerators.num_pdfs} --criterion lattice_free_mmi
    --criterion-name lattice_free_mmi --leaky-hmm-coefficient 1e-3 --output-l2-regularization-coefficient 5e-5
    --xent-regularization-coefficient 0.001 --arch speech_tdnn_wsj --hidden-sizes 32 --optimizer adam --lr 0.01
    --train-subset valid --batch-size 8 --max-epoch 6 --cpu --log-format json --no-save"""
    paths = ["--user-dir", ROOT / "espresso_ext", "--denominator-fst-path", numerators.denominator]
    done = subprocess.run(
        ["fairseq-train", tmp_path, *flags.split(), *paths], capture_output=True, text=True, cwd=tmp_path
    )
    losses = list(map(float, re.findall(r'"train_nll_loss": "(\S+)"', done.stdout)))
    assert done.returncode == 0 and losses[-1] < losses[0], done.stderr


@pytest.mark.full
@pytest.mark.parametrize("flags", ["--am lstm --subsampling 2", "--am transformer --chunk-width 20 --label-delay 1"])
def test_other_networks_train_and_join_an_ensemble(exp, tmp_path, flags):
    stores = [folder / name for name in ("train", "dev") for folder in (exp.tokens, exp.gmm / "ali")]
    sizes = ["--hidden-size", 16, "--num-layers", 1, "--epochs", 6, "--quantizer", exp.tokens.with_name("quantizer")]
    run("steps/train_am.py", *flags.split(), *sizes, *stores, tmp_path / "am")
    assert result(tmp_path / "am")["dev_loss"] < 5.2
    run("steps/decode.py", exp.gmm / "graph", f"{tmp_path}/am:{exp.model}", exp.tokens / "test", tmp_path / "decode")
    assert result(tmp_path / "decode")["no_lattice"] == ["allison-click"]


@pytest.mark.full
def test_the_dirs_of_ones_own_kaldi_recipe_serve(exp, tmp_path):
    """Our files, laid out as Kaldi's scripts leave them, with no record of ours."""
    files = {
        "tri": ["final.mdl", "tree"],
        "graph": ["HCLG.fst", "words.txt", "num_pdfs"],
        "ali/dev": ["ali.1.gz", "ali.2.gz"],
    }
    for (source, names), target in zip(files.items(), ["tri", "tri/graph", "tri"], strict=True):
        (tmp_path / target).mkdir(exist_ok=True)
        for name in names:
            shutil.copy(exp.gmm / source / name, tmp_path / target)
    data, own = exp.work / "data", tmp_path / "tri"
    run("steps/make_graph.py", data / "lang", data / "dict/lm.arpa", own, tmp_path / "ours")
    assert (tmp_path / "ours/HCLG.fst").read_bytes() == (own / "graph/HCLG.fst").read_bytes()
    run(
        "steps/train_am.py",
        "--epochs",
        1,
        exp.tokens / "dev",
        own,
        exp.tokens / "train",
        exp.gmm / "ali/train",
        tmp_path / "am",
    )
    run("steps/decode.py", "--nj", 2, own / "graph", exp.model, exp.tokens / "test", tmp_path / "decode")
    assert (tmp_path / "decode/lat.1.gz").read_bytes() == (exp.model / "decode/test/lat.1.gz").read_bytes()
    (own / "graph/num_pdfs").write_text("7\n")
    assert "has 7 pdfs" in refusal("steps/decode.py", own / "graph", exp.model, exp.tokens / "test", tmp_path / "b")


def test_the_ctm_and_the_details_agree_with_the_hypotheses(exp):
    hypotheses, seconds = transcripts(exp.model / "score/hyp.txt"), DataDir(exp.work / "data/test").durations()
    timed, ends = {key: [] for key in hypotheses}, dict.fromkeys(hypotheses, 0)
    for key, _, start, duration, word, confidence in map(
        str.split, (exp.model / "score/hyp.ctm").read_text().splitlines()
    ):
        assert ends[key] - 0.011 <= float(start) and 0 < float(confidence) <= 1
        ends[key] = float(start) + float(duration)
        timed[key].append(word)
    assert Errors.count(hypotheses, timed).wer < 2  # Paths of equal cost may go either way.
    assert 0.8 < np.median([ends[key] / seconds[key] for key in ends]) <= 1

    details, errors = (
        exp.model / "score/wer_details",
        Errors.count(transcripts(exp.work / "data/test/text"), hypotheses),
    )
    counts = np.array(re.findall(r"#csid \d+ (\d+) (\d+) (\d+)", (details / "per_utt").read_text()), int)
    assert counts.sum(1).tolist() == errors.counts[:, 1:].sum(1).tolist()
    assert (details / "per_spk").read_text().splitlines()[1].split()[::6] == ["allison", f"{errors.wer:.2f}"]


@pytest.mark.full
def test_rescoring_with_the_same_lm_changes_nothing_and_a_better_lm_helps(exp, tmp_path):
    data = exp.work / "data"
    run(RECIPE, *exp.options, "--stage", 7, "--report", "false", "--rescore-lm", data / "dict/lm.arpa")
    [same] = exp.model.glob("rescored-*")
    assert Errors.count(transcripts(exp.model / "score/hyp.txt"), transcripts(same / "score/hyp.txt")).wer < 3
    audio = DataDir(data / "test").audio
    key = max(audio, key=lambda key: audio[key].duration())
    assert run(TRANSCRIBE, same, audio[key].source).stdout.split()[1:] == transcripts(same / "score/hyp.txt")[key]

    (tmp_path / "text").write_text("".join(" ".join(words) + "\n" for words in transcripts(data / "dev/text").values()))
    run("steps/train_lm.py", tmp_path / "text", data / "local/lexicon.txt", tmp_path / "lm")
    for name in ("dev", "test"):
        run("steps/rescore.py", exp.gmm / "graph", tmp_path / "lm/lm.arpa", exp.gmm / "decode" / name, tmp_path / name)
    sets = [folder / name for name in ("dev", "test") for folder in (data, tmp_path)]
    run("steps/score.py", "--max-lmwt", 25, *sets, tmp_path / "score")
    assert result(tmp_path / "score")["dev"]["wer"] < 0.8 * result(exp.gmm / "score")["dev"]["wer"]
    twice = [exp.gmm / "graph", tmp_path / "dev/G.carpa", tmp_path / "dev", tmp_path / "again"]
    assert "does not have the scores of" in refusal("steps/rescore.py", *twice)


@pytest.mark.full
def test_the_recognizer_rescores_with_a_neural_lm_as_the_recipe_did(exp, tmp_path):
    tiny_causal_lm(tmp_path / "gpt", ["Please press the pound key."])
    run(RECIPE, *exp.options, "--stage", 7, "--report", "false", "--rescore-lm", tmp_path / "gpt")
    [folder] = exp.model.glob("rescored-gpt-*")
    rescored = shutil.move(folder, tmp_path / "rescored")  # The other tests count the model's folders.
    before, after = (transcripts(each / "score/hyp.txt") for each in (exp.model, rescored))
    key = max((key for key in after if after[key] != before[key]), key=lambda key: len(after[key]))
    audio = DataDir(exp.work / "data/test").audio
    assert run(TRANSCRIBE, rescored, audio[key].source).stdout.split()[1:] == after[key]


@pytest.mark.full
def test_a_copied_experiment_transcribes_long_audio_with_times(exp, chain, tmp_path):
    data = DataDir(exp.work / "data/test")
    keys = [key for key in data.audio if key != "allison-click"][:30]
    waves = [np.pad(data.audio[key].read(8000), (0, 4000)) for key in keys]
    soundfile.write(tmp_path / "long one.flac", np.concatenate(waves), 8000)
    starts = np.cumsum([0, *map(len, waves)]) / 8000
    for model in (exp.model, chain):
        copy = shutil.copytree(model / "recognizer", tmp_path / model.name)
        done = run(TRANSCRIBE, "--format", "json", copy, tmp_path / "long one.flac", exp.work / "click.wav")
        long, click = map(json.loads, done.stdout.splitlines())
        assert starts[-1] > 40 and long["id"] == "long_one" and click["text"] == "" and "click at 0.0 s" in done.stderr
        heard = {key: [] for key in keys}
        for word in long["words"]:
            heard[keys[np.searchsorted(starts, word["start"] + word["duration"] / 2) - 1]].append(word["word"])
        assert Errors.count({key: data.text()[key] for key in keys}, heard).wer < 60


def test_a_ctm_of_segments_names_the_recording_that_its_times_count_from(exp, tmp_path):
    audio = max(DataDir(exp.work / "data/test").audio.values(), key=lambda each: each.duration())
    soundfile.write(tmp_path / "late.wav", np.pad(audio.read(8000), (40_000, 0)), 8000)
    (tmp_path / "wav.scp").write_text(f"call {tmp_path}/late.wav\n")
    (tmp_path / "segments").write_text(f"turn call 5 {5 + audio.duration()}\n")
    rows = [line.split() for line in run(TRANSCRIBE, "--format", "ctm", exp.model, tmp_path).stdout.splitlines()]
    assert rows and all(row[0] == "call" and float(row[2]) >= 5 for row in rows)


@pytest.mark.full
def test_the_drop_in_feeds_the_decoder_as_in_espressos_recipes(reference, tmp_path):
    """A monophone graph with the reference models' 34 pdfs."""
    (tmp_path / "lexicon.txt").write_text("".join(f"{name} {name}\n" for name in "ABCDEFGH"))
    unigrams = "".join(f"-1 {word}\n" for word in ["<s>", "</s>", *"ABCDEFGH"])
    (tmp_path / "lm.arpa").write_text(f"\\data\\\nngram 1=10\n\n\\1-grams:\n{unigrams}\n\\end\\\n")
    run("steps/prepare_lang.py", tmp_path / "lexicon.txt", tmp_path / "lang")
    shell(
        "mkdir mono; gmm-init-mono --shared-phones=lang/phones/sets.int lang/topo 3 mono/final.mdl mono/tree",
        cwd=tmp_path,
    )
    run("steps/make_graph.py", tmp_path / "lang", tmp_path / "lm.arpa", tmp_path / "mono", tmp_path / "graph")
    dumper = f"{shlex.quote(str(ROOT))}/steps/compat/dump_posteriors.py data --cpu --task speech_recognition_hybrid"
    dumper += (
        " --max-tokens 25600 --num-shards 1 --shard-id 0 --num-targets 34 --gen-subset test --max-source-positions 9999"
    )
    decoder = "latgen-faster-mapped --max-active=7000 --min-active=20 --beam=15 --lattice-beam=8 --acoustic-scale=0.1"
    decoder += f" --allow-partial=true {tmp_path}/mono/final.mdl {tmp_path}/graph/HCLG.fst ark:- ark:/dev/null ark,t:-"
    pipe = f"{dumper} --path checkpoints/tdnn_chunk.pt --apply-log-softmax | copy-matrix ark:- ark:- | {decoder}"
    decoded = [line.split()[0] for line in shell(pipe, cwd=reference / "espresso").splitlines()]
    assert sorted(decoded) == sorted(open_store(reference / "espresso/data/test_feats.ark"))
