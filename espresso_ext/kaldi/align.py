"""Forced alignment with a GMM, and the frame targets that the acoustic model learns from it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from espresso_ext.data.datadir import DataDir, same_utterances
from espresso_ext.data.tables import read_table
from espresso_ext.kaldi.alignments import parse_pdfs
from espresso_ext.kaldi.lang import UNITS, Lang, unmarked
from espresso_ext.kaldi.mfcc import FRAME_SHIFT, Mfcc
from espresso_ext.kaldi.programs import SELF_LOOP_SCALE, TRANSITION_SCALE, check_path, model_info, quote, require_kaldi
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import Fingerprint, digest, digest_files, read_lines, write_lines
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result, files_of_step, finished, is_step, read_record
from espresso_ext.stores.arrays import StoreWriter


class Gmm:
    """A model with its tree: the output of `train_gmm` or `make_chain`, a CTC lang dir, or one of Kaldi's own."""

    def __init__(self, path: Path) -> None:
        check_path(path)
        self.path, self.tree = path, path / "tree"
        foreign = transition_model(path) if self.tree.exists() and not is_step(path) else None
        self.model = foreign or finished(path, "final.mdl", "the GMM", 2)
        self.id = Fingerprint(digest_files(self.model, self.tree), [path / "phones.txt", *files_of_step(path)])
        self.tree_id, self.transition_scale = digest_files(self.tree), TRANSITION_SCALE
        # An LF-MMI model, which has a denominator graph, is decoded with unscaled self-loops.
        self.self_loop_scale = "--self-loop-scale=1.0" if (path / "den.fst").exists() else SELF_LOOP_SCALE
        self.units = [line for _, line in read_lines(path / UNITS)] if (path / UNITS).exists() else []
        """The outputs of a CTC model. They identify its pdfs, since its tree holds only numbers."""
        if self.units:
            self.tree_id = digest(self.units)
            self.transition_scale, self.self_loop_scale = "--transition-scale=0", "--self-loop-scale=0"

    def check_lang(self, lang: Lang) -> None:
        """Refuse a lang dir whose phones differ. Its words and its disambiguation symbols may."""
        if not (self.path / "phones.txt").exists():
            return
        ours, theirs = _read_phones(self.path), _read_phones(lang.path)
        if ours != theirs:
            differing = sorted({unmarked(phone) for phone in ours.keys() ^ theirs.keys()})
            detail = f"only one of them has {some(differing)}" if differing else "they are numbered differently"
            raise EspressoError(
                f"{self.path} has other phones than {lang.path}: {detail}.",
                "Give a lexicon with the GMM's phones, or train the GMM again with this lang dir.",
            )

    def check_features(self, mfcc: Mfcc) -> None:
        rate = read_record(self.path)["result"].get("sample_rate") if is_step(self.path) else None
        if rate is None:
            raise EspressoError(
                f"{self.path} was not trained on our MFCCs.",
                "Give train_gmm.py's output, or align with your own recipe.",
            )
        if mfcc.sample_rate != rate:
            raise EspressoError(
                f"{self.path} was trained on MFCCs at {rate} Hz, but {mfcc.path} has {mfcc.sample_rate}.",
                f"Make them again with --sample-rate {rate}.",
            )


def _read_phones(folder: Path) -> dict[str, str]:
    phones = read_table(folder / "phones.txt", "phone number")
    return {phone: number for phone, number in phones.items() if not phone.startswith("#")}


def transition_model(folder: Path) -> Path | None:
    """The folder's file with a transition model, if any. Every kind of Kaldi model file starts with one."""
    return next(filter(Path.exists, (folder / name for name in ("final.mdl", "0.trans_mdl", "0.mdl"))), None)


@dataclass(frozen=True)
class Transcribed:
    """MFCCs with their transcripts and a lang dir: the input of both GMM training and alignment."""

    data: DataDir
    mfcc: Mfcc
    lang: Lang

    @classmethod
    def open(cls, data_dir: Path, mfcc_dir: Path, lang_dir: Path) -> "Transcribed":
        check_path(mfcc_dir)
        data, mfcc = DataDir(data_dir), Mfcc(mfcc_dir)
        same_utterances(mfcc.lengths, mfcc_dir, data.audio, data_dir)
        return cls(data, mfcc, Lang(lang_dir))

    def identities(self) -> dict[str, str]:
        return {"text": self.data.text_id(), "mfcc": self.mfcc.id, "lang": self.lang.id}

    def write_transcripts(self, folder: Path) -> list[str]:
        return write_transcripts(self.data, self.lang, self.mfcc.parts, folder)

    def align(self, model: str, beam: float = 10) -> str:
        """The command that aligns this job's features with its compiled graphs."""
        scales = f"{TRANSITION_SCALE} {SELF_LOOP_SCALE} --acoustic-scale=0.1"
        return f"""{self.mfcc.pipe()} |
  gmm-align-compiled {scales} --beam={beam} --retry-beam=80 {model} ark:.graphs.$JOB ark,s,cs:- ark:.ali.$JOB"""


def write_transcripts(data: DataDir, lang: Lang, parts: list[list[str]], folder: Path) -> list[str]:
    """Write each job's transcripts as word numbers, and return any warning about words outside the lexicon."""
    text, numbers, oov = data.text(), lang.words(), lang.read("oov.int")
    for job, part in enumerate(parts, 1):
        rows = (" ".join([key, *(numbers.get(word, oov) for word in text[key])]) for key in part)
        write_lines(folder / f".text.{job}", rows)
    unknown = [word for words in text.values() for word in words if word not in numbers]
    total = sum(map(len, text.values()))
    problem = f"{len(unknown)} of the {total} words of {data.path / 'text'} are not in the lexicon"
    if len(unknown) >= total / 2:
        raise EspressoError(
            f"{problem}: {some(dict.fromkeys(unknown))}.", "Add them to the lexicon, or spell both alike."
        )
    return [f"{problem}, and align as noise: {some(dict.fromkeys(unknown))}."] if unknown else []


def align(corpus: Transcribed, gmm: Gmm, out_dir: Path, jobs: Jobs) -> Result:
    """Store each utterance's pdf at every frame. One that cannot be aligned is kept with no frames."""
    check_path(out_dir)
    gmm.check_lang(corpus.lang)
    gmm.check_features(corpus.mfcc)
    parts = corpus.mfcc.parts

    def build(out: Output) -> Result:
        require_kaldi()
        warnings = corpus.write_transcripts(out.work)
        model = quote(gmm.model)
        script = f"""{corpus.lang.compile_graphs(quote(gmm.tree), model)}
{corpus.align(model)}
ali-to-pdf {model} ark:.ali.$JOB ark,t:.pdfs.$JOB
gzip -nc .ali.$JOB >ali.$JOB.gz"""
        jobs.shell(out, "align", script, len(parts), resumes=True)

        writer = StoreWriter(out.work, "int32", 1)
        aligned: set[str] = set()
        for shard in range(len(parts)):
            writer.write(shard, _read_pdfs(out.work / f".pdfs.{shard + 1}", aligned))
        failed = [key for key in corpus.mfcc.lengths if key not in aligned]
        writer.write(len(parts), ((key, np.empty(0)) for key in failed))
        source = {"tree": gmm.tree_id, "num_pdfs": model_info(gmm.model)["pdfs"], "frame_shift": FRAME_SHIFT}
        writer.finish(len(parts) + 1, source)
        if failed:
            warnings.append(
                f"{len(failed)} utterances could not be aligned, and will not be trained on: {some(failed)}."
            )
        summary = f"aligned {len(aligned)} of {len(corpus.mfcc.lengths)} utterances"
        return {"summary": summary, "unaligned": failed, "warnings": warnings}

    return Output(out_dir, "align", {}, corpus.identities() | {"gmm": gmm.id}).make(build)


def _read_pdfs(archive: Path, seen: set[str]) -> Iterator[tuple[str, np.ndarray]]:
    with archive.open(encoding="utf-8") as file:
        for utterance, pdfs in parse_pdfs(file):
            seen.add(utterance)
            yield utterance, pdfs
