"""Automatic transcripts for audio that has none, so that a model can be trained on it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from espresso_ext.data.audio import Audio
from espresso_ext.data.datadir import DataDir, Tables, keep, read_tables, write_tables
from espresso_ext.data.held_out.recordings import held_out_copies
from espresso_ext.data.tables import write_table
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import digest, digest_files, write_json
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result, files_of_step
from espresso_ext.runtime.parts import Parts, in_parts

MIN_CONFIDENCE = 0.0
LEFT_OUT = "left_out.txt"
_PREFIX = "auto-"
"""It keeps the ids apart from those of the transcribed speech."""


def label_audio(
    recognizer: Path,
    data: DataDir,
    held_out: Sequence[DataDir],
    min_confidence: float,
    device: str,
    out_dir: Path,
    jobs: Jobs,
) -> Result:
    """Write a data dir of the utterances that are not held out, and whose words have this mean confidence."""

    def build(out: Output) -> Result:
        reasons = held_out_copies(data, held_out)
        warnings = [f"left out {len(reasons)} utterances that have the audio of a held-out set: {some(reasons)}."]
        warnings = warnings if reasons else []
        seconds = {key: each for key, each in data.durations().items() if key not in reasons}
        heard = in_parts(jobs, out, seconds, _write_parts, recognizer.absolute(), device, data.audio)
        text = {}
        for key, (words, confidence) in heard.items():
            if words and confidence >= min_confidence:
                text[key] = words
            else:
                reasons[key] = f"has a confidence of {confidence:.2f}" if words else "has no words"
        if not text:
            raise EspressoError(
                f"no utterance of {data.path} can be used: {some((' '.join(each) for each in reasons.items()), 3)}.",
                "Give speech in the recognizer's language that is in no other set"
                + (", or a lower --min-confidence." if min_confidence else "."),
            )
        write_table(out.work / LEFT_OUT, reasons)
        write_tables(out.work, _with_prefix(keep(read_tables(data.path), text) | {"text": text}))
        minutes = sum(seconds[key] for key in text) / 60
        summary = f"transcribed {len(text)} utterances ({minutes:.1f} minutes); {LEFT_OUT} lists {len(reasons)} more"
        return {"summary": summary, "warnings": warnings}

    inputs = {
        "recognizer": digest_files(*files_of_step(recognizer)),
        "data": digest([data.audio_id(), data.tables_id()]),
        "held out": digest([part for each in held_out for part in (each.audio_id(), each.tables_id())]),
    }
    return Output(out_dir, "label_audio", {"min_confidence": min_confidence}, inputs, editable=True).make(build)


def _write_parts(folder: Path, device: str, audio: Mapping[str, Audio], parts: Parts) -> None:
    from espresso_ext.recognition.recognizer import Recognizer

    recognizer = Recognizer.load(folder, device, detect_speech=False)
    for file, keys in parts.items():
        said = recognizer.recognize({key: audio[key] for key in keys}).items()
        write_json(file, {key: (each.text, fmean([w.confidence for w in each.words] or [0])) for key, each in said})


def _with_prefix(tables: Tables) -> Tables:
    """The tables that training reads. An utterance without a speaker is its own."""
    tables = {"utt2spk": {key: key for key in tables["text"]}} | tables
    prefixes = {"wav.scp": "", "text": "", "utt2dur": "", "utt2spk": _PREFIX, "segments": _PREFIX}
    return {
        name: {_PREFIX + key: prefix + value for key, value in tables[name].items()}
        for name, prefix in prefixes.items()
        if name in tables
    }
