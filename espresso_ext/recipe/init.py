"""The options that a recipe takes from the recognizer given as --init."""

from collections.abc import Collection, Mapping

from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.values import flag

_DECIDED = (
    *("encoder", "layer", "adapt_layers", "quantizer", "num_codebooks", "codebook_size", "layout", "duration_penalty"),
    *("precision", "am", "criterion", "distill", "chain_leaves"),
)


def with_recognizer(variables: Mapping[str, str], given: Collection[str]) -> dict[str, str]:
    """The recognizer's values replace those at the top of run.sh. `given` names the options of the command line."""
    from espresso_ext.recognition.packing import find_recognizer, held_encoder, read_header, require_lexicon

    if clashes := [name for name in _DECIDED if name in given]:
        option = flag(clashes[0])
        raise EspressoError(f"with --init, the recognizer decides {option}.", f"Drop {option}, or drop --init.")
    folder = find_recognizer(variables["init"]).resolve()
    require_lexicon(folder, "start a training")
    header = read_header(folder)
    spec = header["inputs"]["spec"]
    codes = spec["codes"] or {"type": "none"}
    own = {
        "init": folder,
        "encoder": held_encoder(folder) or spec["encoder"],
        "layer": spec["layer"] or "",
        "precision": header["inputs"].get("precision") or "auto",
        "adapt_layers": 0,
        "quantizer": codes["type"],
        "duration_penalty": codes.get("duration_penalty", 0),
        "criterion": header["objective"],
    }
    return {**variables, **dict.fromkeys(_DECIDED, ""), **{name: str(value) for name, value in own.items()}}
