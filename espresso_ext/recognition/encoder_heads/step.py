"""From a data dir's audio to the encoder's own transcripts."""

from collections.abc import Mapping
from pathlib import Path

from espresso_ext.data.audio import Audio, durations
from espresso_ext.data.datadir import DataDir
from espresso_ext.data.tables import write_table
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.feature_source import BF16_IF_FAST, FeatureSource
from espresso_ext.encoders.to_store import encoder_inputs
from espresso_ext.recognition.encoder_heads import ctc, whisper
from espresso_ext.recognition.encoder_heads.head import CannotTranscribe, Head
from espresso_ext.runtime.errors import some
from espresso_ext.runtime.files import digest_files, read_json, write_json
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result
from espresso_ext.runtime.parts import Parts, in_parts

STEP = "transcribe_with_encoder"
_CHOICE = ".choice.json"
"""The file in which the jobs agree on a precision."""


def transcribe_with_encoder(
    data: DataDir, checkpoint: Checkpoint, language: str | None, precision: str, device: str, out_dir: Path, jobs: Jobs
) -> Result:
    """Write `text` in Kaldi's form. For an encoder that cannot transcribe, write only a record that says why."""
    try:
        head = _open_head(checkpoint, language)
    except CannotTranscribe as reason:
        result = {"summary": f"{checkpoint.name} cannot transcribe, since {reason}", "can_transcribe": False}
        return Output(out_dir, STEP, {"outcome": result["summary"]}, {}).make(lambda _: result)
    if isinstance(head, ctc.CtcHead) and precision == "auto":
        precision = BF16_IF_FAST  # The last layer fails auto's test of cosines, though its WER is the same in bf16.
    source = FeatureSource(checkpoint, checkpoint.config["num_hidden_layers"], precision, device)

    def build(out: Output) -> Result:
        arguments = head, source, data.audio, out.work / _CHOICE
        found = in_parts(source.limit_jobs(jobs), out, durations(data.audio, rough=True), _write_parts, *arguments)
        write_table(out.work / "text", {key: " ".join(text.split()) for key, (text, _) in found.items()})
        noted: dict[str, list[str]] = {}
        for key, (_, note) in found.items():
            if note:
                noted.setdefault(note, []).append(key)
        used = read_json(out.work / _CHOICE)["precision"]
        return {
            "summary": f"transcribed {len(found)} utterances with {checkpoint.name} in {used}",
            "warnings": [f"in {len(keys)}, {note}: {some(keys)}." for note, keys in noted.items()]
            + checkpoint.warnings,
            "can_transcribe": True,
            "language": language,
            "precision": used,
        }

    inputs = encoder_inputs(data, checkpoint) | {"head": digest_files(*head.files.values())}
    return Output(out_dir, STEP, {"precision": precision, "language": language} | head.settings(), inputs).make(build)


def _open_head(checkpoint: Checkpoint, language: str | None) -> Head:
    kinds = checkpoint.config.get("architectures") or []
    if checkpoint.config.get("fairseq"):
        raise CannotTranscribe("only the encoder of a fairseq file is read")
    if "WhisperForConditionalGeneration" in kinds:
        return whisper.WhisperDecoder.open(checkpoint, language)
    if any(kind.endswith("ForCTC") for kind in kinds):
        return ctc.CtcHead.open(checkpoint)
    raise CannotTranscribe("it has no CTC head and no decoder")


def _write_parts(head: Head, source: FeatureSource, audio: Mapping[str, Audio], choice: Path, parts: Parts) -> None:
    transcripts = head.transcribe(source, audio, choice, list(parts.values()))
    for file, shard in parts.items():
        write_json(file, {key: next(transcripts) for key in shard})
