"""The system that a new recipe trains if it is given only a corpus and a language."""

from collections.abc import Mapping

# The values are written as at the top of a run.sh, and any of its options may be added. The codebook size is named as
# a corpus's default is, so that it does not apply to mvq. An empty criterion follows the hours of training speech.
ENGLISH = {
    "encoder": "facebook/wav2vec2-base-960h",
    "layer": "3+5+7+9",
    "default_codebook_size": "1024",
    "precision": "auto",
    "criterion": "",
}
OTHER_LANGUAGES = {
    "encoder": "facebook/w2v-bert-2.0",
    "layer": "14",
    "default_quantizer": "guided",
    "default_codebook_size": "1024",
    "precision": "int8",
    "criterion": "ctc",
}
LAYERS = {each["encoder"]: each["layer"] for each in (ENGLISH, OTHER_LANGUAGES)}
LAYERS |= {"openai/whisper-small": "9", "microsoft/wavlm-large": "21", "fbank": "1"}
"""The layer of each encoder, unless --layer gives one."""
GMM_OPTIONS = ("lexicon", "leaves", "gaussians", "chain_leaves")


def system_for(language: str) -> dict[str, str]:
    return ENGLISH if language in ("", "en", "eng") else OTHER_LANGUAGES


def with_defaults(variables: Mapping[str, str], language: str) -> dict[str, str]:
    """Fill in the empty variables. Only a recipe with `defaults_by_language=true` takes more than the encoder's."""
    own = {name: value for name, value in variables.items() if value}
    system = dict(system_for(language))
    if own.get("defaults_by_language") != "true":
        system = {"encoder": system["encoder"]}
    system["layer"] = LAYERS.get(own.get("encoder", system["encoder"]), "")
    if own.get("lm") == "none":
        system["criterion"] = "ctc"
    elif (
        own.keys() & GMM_OPTIONS
        or "true" in (own.get("score_gmm"), own.get("distill"))
        or own.get("encoder") == "fbank"
    ):
        system["criterion"] = ""  # These ask for a GMM, or for a model on fbank, which learns much faster with one.
    return system | own
