"""The options that a recipe takes from the recognizer given as --init."""

from collections.abc import Collection, Mapping
from pathlib import Path

from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.values import flag, is_hub_name

_DECIDED = (
    *("encoder", "layer", "adapt_layers", "quantizer", "num_codebooks", "codebook_size", "layout", "duration_penalty"),
    *("precision", "am", "criterion", "distill", "chain_leaves", "quantizer_hours"),
)


def with_recognizer(variables: Mapping[str, str], given: Collection[str]) -> dict[str, str]:
    """The recognizer's values replace those at the top of run.sh. `given` names the options of the command line."""
    from espresso_ext.quantizers.header import Header
    from espresso_ext.recognition.packing import find_recognizer, held_encoder, read_header, require_lexicon

    if clashes := [name for name in _DECIDED if name in given]:
        option = flag(clashes[0])
        raise EspressoError(f"with --init, the recognizer decides {option}.", f"Drop {option}, or drop --init.")
    if not (is_hub_name(name := variables["init"]) or Path(name).is_dir()):
        raise EspressoError(
            f"--init {name} is not a folder.", "Give a recognizer's folder, such as exp/latest/recognizer."
        )
    folder = find_recognizer(name).resolve()
    require_lexicon(folder, "start a training")
    header = read_header(folder)
    spec = header["inputs"]["spec"]
    codes = spec["codes"] or {"type": "none"}
    precision = Header.read(folder / "quantizer").precision if spec["codes"] else header["inputs"].get("precision")
    own = {
        "init": folder,
        "encoder": held_encoder(folder) or spec["encoder"],
        "layer": spec["layer"] or "",
        "precision": precision or "auto",
        "adapt_layers": 0,
        "quantizer": codes["type"],
        "duration_penalty": codes.get("duration_penalty", 0),
        "criterion": header["objective"],
    }
    return {**variables, **dict.fromkeys(_DECIDED, ""), **{name: str(value) for name, value in own.items()}}
