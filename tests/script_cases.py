"""A tiny run of every script that writes something, and a work dir in which those runs are made on demand.

A new script needs one line in `CASES`. Its inputs are files of `write_corpus`, a tiny model, or other outputs.
Try it with `pytest tests/test_every_script.py -k <its output's name>`.
"""

import os
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
from inprocess import run_here
from support import ROOT, noise, tiny_causal_lm, tiny_model

EXEMPT = {
    "utils/run.py": "a launcher, which writes only the log that it is given",
    "utils/slurm.py": "a launcher, which writes only the log that it is given",
    "utils/validate_data_dir.py": "writes nothing",
    "steps/transcribe.py": "writes only to the standard output",
    "steps/compat/dump_posteriors.py": "writes only to the standard output",
}
"""The scripts that have no output to test."""


@dataclass(frozen=True)
class Case:
    out: str
    command: str
    """`{out}` stands for the output. A word that is a path in the work dir is an input."""
    is_quick: bool = False
    copy_of: str = ""
    """For a script that works in place, the folder that its output starts as."""

    @property
    def script(self):
        return self.command.split()[0]

    def words(self, out=None):
        return [word.format(out=out or self.out) for word in shlex.split(self.command)]


_GMM = "data/all mfcc lang"
_TINY = "--epochs 1 --hidden-size 16 --num-layers 3"
CASES = [
    Case("data/all", "utils/import_data.py --normalize false corpus/list.csv {out}", True),
    Case("data/sets", "utils/split_data_dir.py data/all {out}", True),
    Case("data/some", "utils/subset_data_dir.py --utt-list corpus/some.list data/all {out}", True),
    Case("data/both", "utils/combine_data_dirs.py data/sets/dev data/sets/test {out}", True),
    Case("data/fixed", "utils/fix_data_dir.py {out}", True, copy_of="data/some"),
    Case("export", "utils/export_data.py --to fairseq data/some {out}", True),
    Case("data/sp", "utils/perturb_speed.py data/some {out}"),
    Case("cuts", "utils/make_cuts.py data/some {out}"),
    Case("english/lexicon.txt", "steps/make_lexicon.py data/some {out}"),
    Case(
        "dict",
        "steps/make_dictionary.py --normalize false --lm-text corpus/lm_text.txt data/all data/some data/both {out}",
    ),
    Case(
        "mixed",
        "steps/make_dictionary.py --normalize false --mix corpus/lm_text.txt data/all data/some data/both {out}",
    ),
    Case("lm", "steps/train_lm.py --order 2 corpus/lm_text.txt corpus/lexicon.txt {out}"),
    Case("lang", "steps/prepare_lang.py corpus/lexicon.txt {out}"),
    Case("mfcc", "steps/make_mfcc.py data/all {out}"),
    Case("gmm", f"steps/train_gmm.py --iterations 2 --gaussians 40 {_GMM} {{out}}"),
    Case("ali", f"steps/align.py {_GMM} gmm {{out}}"),
    Case("hclg", "steps/make_graph.py lang lm/lm.arpa gmm {out}"),
    Case("chain", f"steps/make_chain.py --leaves 20 {_GMM} gmm {{out}}"),
    Case("numerators", "steps/make_numerators.py --alignments ali data/all lang chain {out}"),
    Case("feats", "steps/dump_features.py --encoder encoder --layer 2 --precision fp32 data/all {out}"),
    Case("km", "steps/train_quantizer.py --codebook-size 8 feats {out}"),
    Case("guided_km", "steps/train_quantizer.py --type guided --transcripts data/all --codebook-size 8 feats {out}"),
    Case("tokens", "steps/tokenize_features.py km feats {out}"),
    Case("direct", "steps/tokenize_audio.py km data/some {out}"),
    Case("measures", "steps/measure_tokens.py --data-dir data/all --quantizer km --alignments ali tokens {out}"),
    Case("scorecard", "steps/compare_tokens.py --data-dir data/all --alignments ali --vectors km tokens {out}"),
    Case("compared", "steps/compare_tokens.py --data data/some km {out}"),
    Case("labels", "utils/convert_store.py --to km --dedup tokens {out}"),
    Case("hubert/km.bin", "utils/export_quantizer.py --to hubert km {out}"),
    Case("exp/am", f"steps/train_am.py {_TINY} tokens ali dev/tokens dev/ali {{out}}"),
    Case("again", "steps/train_am.py --epochs 1 --init exp/am/final.pt tokens ali dev/tokens dev/ali {out}"),
    Case(
        "adapted",
        f"steps/adapt_encoder.py {_TINY} --encoder encoder --layer 2 --adapt-layers 1 --precision fp32 "
        "data/all dev/data {out}/frozen {out}/encoder",
    ),
    Case("posteriors/all.ark", "steps/dump_posteriors.py exp/am tokens ark:{out}"),
    Case("exp/decode", "steps/decode.py hclg exp/am/final.pt tokens {out}"),
    Case("reranked", "steps/rescore.py --examples dev/data hclg gpt exp/decode {out}"),
    Case("rescored", "steps/rescore.py hclg dict/lm.arpa exp/decode {out}"),
    Case(
        "exp/score",
        "steps/score.py --command run.sh --max-lmwt 2 dev/data dev/decode data/all exp/decode {out}",
    ),
    Case("heard", "steps/transcribe_with_encoder.py --encoder ctc --precision fp32 data/some {out}"),
    Case("heard_score", "steps/score_transcripts.py data/some heard data/some heard {out}"),
    Case("recognizer", "steps/pack_recognizer.py --quantizer km hclg exp/am dev/decode exp/score {out}"),
    Case("data/auto", "steps/label_audio.py --min-confidence 0 --held-out dev/data tones data/some {out}"),
    Case("aligned", "steps/align_text.py recognizer corpus/list.csv {out}"),
    Case("data/cut", "steps/segment_recordings.py --align-with recognizer --min-confidence 0 corpus/list.csv {out}"),
    Case("report", "steps/make_report.py --system exp/score . {out}"),
    Case(
        "npy",
        "steps/compat/wav2vec_extract_features.py export --split some --checkpoint encoder --layer 1 --save-dir {out}",
    ),
    Case("repcodec", "steps/compat/repcodec_tokenize.py npy --model km --tsv_path export/some.tsv --out_dir {out}"),
    Case("memory", "utils/convert_store.py --to icefall feats {out}"),
    Case(
        "mvq",
        "steps/compat/quantizer_train.py --output-layer-index 2 --bytes-per-frame 1 --memory-embedding-dim 48 "
        "--mem-dir {out}",
        copy_of="memory",
    ),
    # These run several steps.
    Case("stage2", "steps/make_alignments.py --leaves 20 --gaussians 40 data/sets corpus/lexicon.txt {out}/lang {out}"),
    Case("baseline", "steps/score_gmm.py data/sets stage2/lang lm/lm.arpa stage2 {out}"),
    Case("lfmmi", "steps/prepare_lfmmi.py --leaves 20 data/sets stage2/lang lm/lm.arpa stage2 {out} {out}/graph"),
    Case("letters", "steps/make_ctc_graph.py --lm lm/lm.arpa data/all dev/data {out}/lang {out}/graph"),
    Case("student", "steps/prepare_student.py --eval-sets dev data/sets {out}"),
    Case("second_pass", "steps/rescore_sets.py baseline/graph dict/lm.arpa baseline/decode {out}"),
    # The measures exist already, so `true` can stand for the recipe that makes them.
    # The work dir is unused without finalists, so it is not given as an input.
    Case("sweep", "steps/sweep.py --finalists 0 --setting measures exp/score true --continuous 2 true work {out}"),
]
_DEV_SET = [
    Case("dev/data", "utils/import_data.py --normalize false corpus/dev.csv {out}"),
    Case("dev/mfcc", "steps/make_mfcc.py dev/data {out}"),
    Case("dev/ali", "steps/align.py dev/data dev/mfcc lang gmm {out}"),
    Case("dev/tokens", "steps/tokenize_audio.py km dev/data {out}"),
    Case("dev/decode", "steps/decode.py hclg exp/am/final.pt dev/tokens {out}"),
]
"""Inputs that are not tested themselves. Training and scoring refuse a dev set that has the audio of data/all."""


def every_script():
    files = (file for folder in ("steps", "steps/compat", "utils") for file in (ROOT / folder).glob("*.py"))
    return {str(file.relative_to(ROOT)) for file in files}


def write_corpus(folder):
    """Twelve utterances by four speakers, and two more for dev, in which each phone is a tone."""
    lexicon, random = {"YES": ["Y", "EH", "S"], "NO": ["N", "OW"]}, np.random.default_rng(0)
    pitch = {"Y": 300, "EH": 700, "S": 3000, "N": 450, "OW": 1500, "": 0}
    folder.mkdir()
    rows = ["path,text,speaker"]
    for number in range(14):
        words = random.choice(list(lexicon), 3).tolist()
        phones = ["", *(phone for word in words for phone in lexicon[word]), ""]
        tones = np.concatenate([0.4 * np.sin(np.arange(2400) * pitch[phone] * 2 * np.pi / 16000) for phone in phones])
        soundfile.write(folder / f"s{number // 3}-{number:02d}.wav", tones + noise(len(tones), number) / 9, 16000)
        rows.append(f"s{number // 3}-{number:02d}.wav,{' '.join(words)},s{number // 3}")
    (folder / "list.csv").write_text("\n".join(rows[:13]) + "\n")
    (folder / "dev.csv").write_text("\n".join([rows[0], *rows[13:]]) + "\n")
    (folder / "some.list").write_text("s0-00\ns1-04\ns2-07\n")
    (folder / "lexicon.txt").write_text("".join(f"{word} {' '.join(phones)}\n" for word, phones in lexicon.items()))
    (folder / "lm_text.txt").write_text("YES NO\nNO NO YES\n")


class WorkDir:
    """The current folder, with the cases that have been run in it. `restore` undoes all that a test has done."""

    def __init__(self):
        write_corpus(Path("corpus"))
        self._folder, self._saved = Path.cwd(), {}
        self._save()

    def make(self, case):
        """Run the case after those that it needs, unless that has been done."""
        if Path(case.out).exists():
            return
        for word in [*case.words("-")[1:], case.copy_of]:
            if word == "encoder" and not Path(word).exists():
                tiny_model(Path(word))
                self._save()
            if word == "ctc" and not Path(word).exists():
                tiny_model(Path(word), "Wav2Vec2ForCTC", vocab_size=4)
                Path(word, "vocab.json").write_text('{"<pad>": 0, "|": 1, "N": 2, "O": 3}')
                Path(word, "tokenizer_config.json").write_text('{"pad_token": "<pad>"}')
                self._save()
            if word == "tones" and not Path(word).exists():  # The recognizer of these cases gives no words.
                shutil.copytree(ROOT / "tests/stored/c1a04dc/recognizer-plain", word)
                self._save()
            if word == "gpt" and not Path(word).exists():
                tiny_causal_lm(Path(word), ["Yes no."])
                self._save()
            for earlier in CASES + _DEV_SET:
                if Path(word).is_relative_to(earlier.out):
                    self.make(earlier)
        self.run(case)
        self._save()

    def run(self, case):
        if case.copy_of and not Path(case.out).exists():
            shutil.copytree(case.copy_of, case.out)
        return run_here(*case.words())

    def restore(self):
        # After Ctrl-C, pytest may leave the folder first. This would then empty the checkout.
        assert Path.cwd() == self._folder
        for path in sorted(Path().rglob("*"), reverse=True):
            if path.is_dir():
                if not any(path.iterdir()):
                    path.rmdir()
            elif self._saved.get(path) != (path.read_bytes(), path.stat().st_mtime_ns):
                path.unlink()
        for path, (content, modified) in self._saved.items():
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
                os.utime(path, ns=(modified, modified))

    def _save(self):
        files = filter(Path.is_file, Path().rglob("*"))
        self._saved = {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in files}
