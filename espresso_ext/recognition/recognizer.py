"""A folder with all that recognition needs, and audio to words with it."""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from espresso_ext.acoustic.objectives import stored_objective
from espresso_ext.data.audio import Audio, durations
from espresso_ext.data.pauses import split_at_pauses
from espresso_ext.data.tables import read_table
from espresso_ext.encoders.source import FeatureSource
from espresso_ext.kaldi.ctm import WORD_ALIGNERS, Word, ctm_pipe, parse_ctm
from espresso_ext.kaldi.decode import DecoderOptions, latgen_pipe
from espresso_ext.kaldi.graph import Graph
from espresso_ext.kaldi.lang import read_words
from espresso_ext.kaldi.lattices import Lattices
from espresso_ext.kaldi.matrices import Matrices, write_matrices
from espresso_ext.kaldi.programs import quote, require_kaldi
from espresso_ext.kaldi.rescore import rescoring_pipe
from espresso_ext.quantizers.saved import SavedQuantizer
from espresso_ext.runtime.errors import EspressoError, some, warn
from espresso_ext.runtime.files import (
    check_version,
    digest,
    digest_files,
    link_or_copy,
    read_json,
    read_lines,
    write_json,
)
from espresso_ext.runtime.output import Output, Result, finished, read_record
from espresso_ext.stores.spec import FrameSpec

VERSION = 2
HEADER = "recognizer.json"
_FROM_LATTICES = ("words.txt", "final.mdl", "prior.vec", "G.fst", "G.carpa", *WORD_ALIGNERS)


def pack_recognizer(
    models: list[Path], quantizer: Path | None, graph: Graph, lattices: Lattices, scores: Path, out_dir: Path
) -> Result:
    """The search is that of `lattices`, and the weights are those that `scores` chose. Large files are hard links."""
    finished(scores, "best_wer", "the scores", 8)
    chosen, facts = read_record(scores)["result"], lattices.facts
    if (facts.get("models"), lattices.system["graph"]) != (digest_files(*models), graph.id):
        raise EspressoError(
            f"{lattices.path} was not decoded with {models[0]} and {graph.path}.",
            "Run stage 7 again, or correct the paths.",
        )
    if chosen.get("system") != lattices.system:
        raise EspressoError(f"{scores} has not scored {lattices.path}.", "Run stage 8 again, or correct the paths.")
    codes = facts["inputs"]["spec"]["codes"]
    if codes != (asdict(SavedQuantizer(quantizer).codes) if quantizer else None):
        raise EspressoError(
            f"{models[0]} takes {'the tokens of another quantizer' if codes else 'features'}.",
            "Give its own --quantizer, or none for features.",
        )
    files = {f"final.{number}.pt": model for number, model in enumerate(models, 1)}
    files |= {"HCLG.fst": graph.fst} | {name: lattices.path / name for name in _FROM_LATTICES}
    if quantizer:
        files |= {
            f"quantizer/{name}": quantizer / name for name in ("step.json", "quantizer.json", "quantizer.safetensors")
        }
        finished(quantizer, "quantizer.json", "a quantizer that can be packed", 4)
    header = {"version": VERSION, "members": len(models), "dev_wer": chosen["dev"]["wer"]} | facts
    header |= {name: chosen[name] for name in ("lm_weight", "penalty")}

    def build(out: Output) -> Result:
        for name, file in files.items():
            if file.exists():
                link_or_copy(file, out.work / name)
        write_json(out.work / HEADER, header)
        return {"summary": "ready for the step transcribe"}

    return Output(out_dir, "pack_recognizer", {}, {"header": digest([header, lattices.system])}).make(build)


def find_recognizer(folder: Path) -> Path:
    """The folder itself, or the one in it that is best on dev."""
    if not folder.is_dir():
        raise EspressoError(f"{folder} is not a folder.", "Give the experiment's folder first, then the audio.")
    found = sorted(file for file in folder.rglob(HEADER) if file.parent.name != "partial")
    if not found:
        raise EspressoError(f"{folder} holds no recognizer.", "Stage 8 packs one in the model's folder: run it first.")
    best = min(found, key=lambda file: read_json(file).get("dev_wer", 100)).parent
    if len(found) > 1:
        warn(f"{folder} holds {len(found)} recognizers. Taking the best on dev: {best}.")
    return best


def transcribe(folder: Path, audio: Mapping[str, Audio], encoder: str | None, device: str) -> dict[str, list[Word]]:
    """Each utterance's words, timed from the start of its recording. Long audio is cut at its pauses."""
    require_kaldi()
    header = read_json(folder / HEADER)
    check_version(folder / HEADER, header, VERSION)
    durations(audio)  # Every file is checked before any is decoded.
    parts = {
        str(number): part for number, part in enumerate(p for each in audio.values() for p in split_at_pauses(each))
    }
    matrices = _scores(folder, header, parts, encoder, device)
    first = next(matrices, None)  # Whatever is wrong with the models shows before the decoder starts.
    found = _decode(folder, header, chain([first], matrices)) if first else {}
    if lost := [f"{part.utterance} at {part.start:.1f} s" for key, part in parts.items() if key not in found]:
        warn(f"{len(lost)} too short for one frame or without a lattice, and given no words: {some(lost)}.")
    words: dict[str, list[Word]] = {key: [] for key in audio}
    for key, part in parts.items():
        words[part.utterance] += [word.shifted(part.start) for word in found.get(key, [])]
    return words


def _decode(folder: Path, header: dict[str, Any], matrices: Matrices) -> dict[str, list[Word]]:
    """The words of each matrix that gives a lattice. Kaldi's log shows only if it fails."""
    model, weights = folder / "final.mdl", (header["lm_weight"], header["penalty"])
    pipe = [
        latgen_pipe(
            DecoderOptions(**header["search"]),
            stored_objective(header, folder).lattice_scale,
            model,
            folder / "HCLG.fst",
            "best",
        )
    ]
    pipe += [rescoring_pipe(folder)] * (folder / "G.carpa").exists()
    pipe.append(ctm_pipe(folder, model, *weights, header["frame_shift"]))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "decode.sh").write_text(f"set -o pipefail\n{' | '.join(pipe)} >ctm\n", encoding="utf-8")
        write_matrices(
            f"ark:| cd {quote(scratch)}; bash decode.sh 2>log || {{ grep -m 3 ERROR log >&2; false; }}", matrices
        )
        spelling = {number: word for word, number in read_words(folder).items()}
        found = parse_ctm((line for _, line in read_lines(scratch / "ctm")), spelling)
        return {key: found.get(key, []) for key in read_table(scratch / "best", "part [words...]")}


def _scores(
    folder: Path, header: dict[str, Any], parts: dict[str, Audio], encoder: str | None, device: str
) -> Iterator[tuple[str, np.ndarray]]:
    from espresso_ext.acoustic.ensemble import Ensemble
    from espresso_ext.compute.device import choose_device

    spec = replace(FrameSpec.from_dict(header["inputs"]["spec"]), codes=None)
    if spec.is_foreign:
        raise EspressoError(f"{folder} was trained on another tool's features.", "Dump those, and run steps/decode.py.")
    quantizer = SavedQuantizer(folder / "quantizer") if (folder / "quantizer").exists() else None
    spec, precision = (quantizer.features, quantizer.precision) if quantizer else (spec, header["inputs"]["precision"])
    source = FeatureSource.like(spec, precision, folder, encoder, device)
    spec.check(source.spec, f"{folder} was trained on", "the encoder given")
    ensemble = Ensemble.load([folder / f"final.{number}.pt" for number in range(1, header["members"] + 1)], None)
    ensemble = ensemble.with_prior(folder / "prior.vec" if (folder / "prior.vec").exists() else None)
    convert = quantizer.load(device).encode_pieces if quantizer else list
    frames = (
        np.concatenate(list(convert(pieces))) for pieces in source.features(source.load({}), list(parts.values()))
    )
    named = ((key, each) for key, each in zip(parts, frames, strict=True) if len(each))
    yield from ensemble.scores(named, choose_device(device))
