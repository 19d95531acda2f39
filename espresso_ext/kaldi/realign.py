"""Forced alignment with a trained network, whose frame targets are better than the GMM's."""

from pathlib import Path

from espresso_ext.data.datadir import DataDir, same_utterances
from espresso_ext.kaldi.align import Gmm, store_alignments, write_transcripts
from espresso_ext.kaldi.decode import Scorer
from espresso_ext.kaldi.lang import Lang
from espresso_ext.kaldi.mfcc import FRAME_SHIFT
from espresso_ext.kaldi.programs import SELF_LOOP_SCALE, TRANSITION_SCALE, check_path, quote, require_kaldi
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import digest
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result
from espresso_ext.runtime.sharding import split

_SEARCH = f"{TRANSITION_SCALE} {SELF_LOOP_SCALE} --acoustic-scale=0.25 --beam=50 --retry-beam=400"


def realign(data: DataDir, lang: Lang, gmm: Gmm, scorer: Scorer, out_dir: Path, jobs: Jobs) -> Result:
    """Store each utterance's pdf at every frame, as `align` does. The GMM gives only its tree and its transitions."""
    check_path(out_dir)
    gmm.check_lang(lang)
    same_utterances(scorer.lengths, "the model's inputs", data.audio, data.path)
    if scorer.tree_id != gmm.tree_id or scorer.facts["frame_shift"] != FRAME_SHIFT:
        raise EspressoError(
            f"{scorer.path} was not trained on alignments of {gmm.path}.",
            "Give a cross-entropy model, and the GMM whose alignments it was trained on.",
        )

    def build(out: Output) -> Result:
        require_kaldi()
        num_jobs = scorer.resumed_jobs(out)
        parts = split(scorer.lengths, num_jobs)
        warnings = write_transcripts(data, lang, parts, out.work)
        aligner = f"""NUM_JOBS={num_jobs}
{scorer.command} |
  align-compiled-mapped {_SEARCH} {quote(gmm.model)} ark,o:.graphs.$JOB ark:- ark:.ali.$JOB"""
        result = store_alignments(out, gmm, lang, aligner, parts, jobs)
        return result | {"warnings": warnings + result["warnings"]}

    inputs = scorer.identities | {"text": digest(data.text()), "lang": lang.id, "gmm": gmm.id}
    return Output(out_dir, "realign", {}, inputs).make(build)
