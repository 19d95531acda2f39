"""A recognizer's folder: packing one after stage 8, and finding the best one in an experiment."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from espresso_ext.acoustic.objectives import stored_objective
from espresso_ext.encoders.checkpoints import transformers_files
from espresso_ext.encoders.checkpoints.hub import fetch_files
from espresso_ext.kaldi import nbest
from espresso_ext.kaldi.ctm import WORD_ALIGNERS
from espresso_ext.kaldi.graph import SOURCES, Graph
from espresso_ext.kaldi.lang import LEXICON
from espresso_ext.kaldi.lattices import Lattices
from espresso_ext.quantizers.saved import SavedQuantizer
from espresso_ext.runtime.errors import EspressoError, some, warn
from espresso_ext.runtime.files import (
    check_version,
    digest,
    digest_files,
    link_or_copy,
    read_json,
    visible_files,
    write_json,
)
from espresso_ext.runtime.output import Output, Result, files_of_step, finished
from espresso_ext.runtime.provenance import RUN_AGAIN, why_stale
from espresso_ext.runtime.records import RECORD, find_record, read_record, written_files
from espresso_ext.runtime.values import is_hub_name
from espresso_ext.scoring.comparison import is_outdated, read_scores, references_id
from espresso_ext.stores.describing import is_unnamed
from espresso_ext.stores.spec import FrameSpec

VERSION = 4
"""Older ones transcribe too. Version 3 has no lexicon, tree, LM or encoder. Version 2 also has no streams and no
duration penalty, and version 1 also names no objective and no dev references."""
HEADER = "recognizer.json"
_ENCODER, _NEURAL_LM = "encoder", "neural_lm"
_FROM_LATTICES = ("words.txt", "final.mdl", "prior.vec", "G.carpa", nbest.SETTINGS, *WORD_ALIGNERS)
_FROM_QUANTIZER = ("step.json", "quantizer.json", "quantizer.safetensors", "ids.json", "ids.model")


def pack_recognizer(
    models: list[Path], quantizer: Path | None, graph: Graph, lattices: Lattices, scores: Path, out_dir: Path
) -> Result:
    """The decoder's settings come from `lattices`, and the LM weight and penalty from `scores`. Files are linked."""
    chosen, facts = read_scores(scores), lattices.facts
    if (facts.get("models"), lattices.system["graph"]) != (digest_files(*models), graph.id):
        raise EspressoError(
            f"{lattices.path} was not decoded with {models[0]} and {graph.path}.",
            "Run stage 7 again, or correct the paths.",
        )
    if chosen.get("system") != lattices.system:
        raise EspressoError(f"{scores} has not scored {lattices.path}.", "Run stage 8 again, or correct the paths.")
    spec = FrameSpec.from_dict(facts["inputs"]["spec"])
    if is_unnamed(codes := spec.codes):
        raise EspressoError(
            f"{models[0]} takes another tool's tokens, which a recognizer cannot make from audio.",
            "Tokenize with that tool, and run steps/decode.py.",
        )
    if not (SavedQuantizer(quantizer).codes.same_quantizer(codes) if quantizer else codes is None):
        raise EspressoError(
            f"{models[0]} takes {'the tokens of another quantizer' if codes else 'features'}.",
            "Give its own --quantizer, or none for features.",
        )
    files = {member_name(number): model for number, model in enumerate(models, 1)}
    files |= {"HCLG.fst": graph.fst} | {name: lattices.path / name for name in _FROM_LATTICES}
    files |= {name: graph.path / name for name in SOURCES} | _encoder_files(Path(spec.encoder))
    if (neural := nbest.NeuralRescoring.load(lattices.path)) and (lm := Path(neural.model)).is_absolute():
        files |= {f"{_NEURAL_LM}/{name}": lm / name for name in visible_files(lm)}
    if quantizer:
        finished(quantizer, "quantizer.json", "a quantizer that can be packed", 4)
        files |= {f"quantizer/{name}": quantizer / name for name in _FROM_QUANTIZER}
    header = facts | {
        "version": VERSION,
        "members": len(models),
        "objective": stored_objective(facts, lattices.path).name,
        "lm_weight": chosen["lm_weight"],
        "penalty": chosen["penalty"],
        "dev_wer": chosen["dev"]["wer"],
        "references": references_id(scores, "dev"),
    }

    def build(out: Output) -> Result:
        for name, file in files.items():
            if file.exists():
                link_or_copy(file, out.work / name)
        write_json(out.work / HEADER, header)
        return {"summary": "ready for transcribe.py"}

    linked = [file for file in files.values() if file.name != RECORD]  # A record changes when its step is checked.
    read = [*linked, *files_of_step(lattices.path), *files_of_step(scores)]
    return Output(out_dir, "pack_recognizer", {}, {"header": digest([header, lattices.system], read)}).make(build)


def _encoder_files(encoder: Path) -> dict[str, Path]:
    """The files of a local encoder, by their names in a recognizer. An encoder with a hub name is not packed."""
    if not encoder.is_absolute():
        return {}
    if not encoder.exists():
        warn(f"the encoder {encoder} is no longer there, and is not packed. To transcribe, give its new place.")
        return {}
    if encoder.is_file():
        return {f"{_ENCODER}.pt": encoder}
    settings = [file for file in encoder.glob("*.json") if file.name != RECORD]
    return {f"{_ENCODER}/{file.name}": file for file in sorted([*settings, *transformers_files.weight_files(encoder)])}


def held_encoder(recognizer: Path) -> str | None:
    """The path of the encoder that the recognizer holds, if it holds one."""
    held = next(filter(Path.exists, (recognizer / _ENCODER, recognizer / f"{_ENCODER}.pt")), None)
    return str(held.absolute()) if held else None


def neural_rescoring_of(recognizer: Path) -> nbest.NeuralRescoring | None:
    """Any settings for rescoring with a neural LM. An LM that the recognizer holds takes the place of its old path."""
    settings, held = nbest.NeuralRescoring.load(recognizer), recognizer / _NEURAL_LM
    return replace(settings, model=str(held)) if settings and held.is_dir() else settings


def require_lexicon(recognizer: Path, purpose: str) -> None:
    """Refuse a recognizer that can only transcribe. `purpose` is a verb, such as "align"."""
    if (recognizer / LEXICON).exists():
        return
    if (version := read_header(recognizer)["version"]) < VERSION:
        raise EspressoError(
            f"{recognizer} has format version {version}, which holds no lexicon or tree, so it cannot {purpose}.",
            "Run its recipe's run.sh again with the same options, which packs it anew.",
        )
    raise EspressoError(
        f"{recognizer} has no {LEXICON}, so it cannot {purpose}.",
        "Copy the whole folder. If its graph is not from steps/make_graph.py, make it with that, and pack again.",
    )


def member_name(number: int) -> str:
    """The file of an ensemble's member, counted from 1."""
    return f"final.{number}.pt"


def read_header(folder: Path) -> dict[str, Any]:
    header = read_json(folder / HEADER)
    check_version(folder / HEADER, header, VERSION)
    return header


def find_recognizer(name: str | os.PathLike[str]) -> Path:
    """The folder itself if it is a recognizer, or else the recognizer below it that has the lowest dev WER.

    Only those that are up to date, and were scored on the current dev references, compete. The search follows no
    links, so those in exp/latest count nothing twice. Given exp/latest itself, its link is taken.
    A hub name, `owner/name`, gives the downloaded folder.
    """
    if is_hub_name(name):
        return _download(os.fspath(name))
    folder = Path(name)
    if (folder / "recognizer").is_symlink():
        folder = folder / "recognizer"
    if not folder.is_dir():
        raise EspressoError(f"{folder} is not a folder.", "Give the experiment's folder first, then the audio.")
    below = (file.parent for file in sorted(folder.rglob(HEADER)))
    found = [each for each in below if not {"partial", ".backup"} & set(each.relative_to(folder).parts)]
    if not found:
        raise EspressoError(f"{folder} holds no recognizer.", "Stage 8 packs one in the model's folder: run it first.")
    if len(found := _up_to_date(found, folder)) == 1:
        return found[0]
    references = {each: _dev_references(each) for each in found}
    current = references[max(found, key=_recency)]
    rivals = [each for each in found if references[each] == current]
    best = min(rivals, key=lambda each: read_header(each).get("dev_wer", 100))
    message = f"{folder} holds {len(found)} recognizers. Taking the best on dev: {best}."
    if others := [str(each) for each in found if each not in rivals]:
        message += f"\nThese were not compared, since they were scored on other dev references: {some(others)}."
    elif current is None:
        message += "\nThey do not record their dev references, which are assumed to be the same."
    warn(message)
    return best


def _download(name: str) -> Path:
    """The recognizer's record lists its files, so a copy in the hub's cache is known to be whole without a network."""
    remedy = "Give a repository with all the files of a recognizer's folder, or the path of a folder."
    first = [HEADER, RECORD]
    names = written_files(read_record(fetch_files(name, first, remedy)))
    if outside := [each for each in names if Path(each).is_absolute() or ".." in Path(each).parts]:
        raise EspressoError(f"the {RECORD} of {name} lists {outside[0]}, which is outside its folder.", remedy)
    return fetch_files(name, [*first, *names], remedy)


def _up_to_date(found: list[Path], folder: Path) -> list[Path]:
    """The recognizers that nothing has outdated. One that is named by its own folder is taken as it is."""
    stale = {each: why for each in found if (why := why_stale(each))}
    if not (current := [each for each in found if each not in stale or each == folder]):
        latest = max(found, key=_recency)
        raise EspressoError(
            f"{latest} is out of date: {stale[latest]}.",
            f"{RUN_AGAIN} To use the old recognizer as it was packed, give its own folder.",
        )
    for each, why in stale.items():
        warn(f"{each} is out of date, and is {'used as it was packed' if each == folder else 'passed over'}: {why}.")
    return current


def _dev_references(recognizer: Path) -> str | None:
    """Version 1 does not record them, but a recipe keeps the scores beside the recognizer."""
    header, scores = read_header(recognizer), recognizer.parent / "score"
    if "references" in header:
        return header["references"]
    scored = find_record(scores).get("result", {}).get("dev", {})
    return references_id(scores, "dev") if scored and scored["wer"] == header.get("dev_wer") else None


def _recency(recognizer: Path) -> tuple[bool, int]:
    """Recognizers whose transcripts are unchanged since they were scored come first, and then the latest one."""
    return not is_outdated(recognizer.parent / "score"), (recognizer / HEADER).stat().st_mtime_ns
