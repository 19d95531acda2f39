"""LibriSpeech's parts."""

_HELD_OUT = {
    f"{use}{suffix}": [f"{use}-{kind}"]
    for use in ("dev", "test")
    for suffix, kind in (("", "clean"), ("_other", "other"))
}
SUBSETS = {
    "mini": {"train": ["train-clean-5"], "dev": ["dev-clean-2"]},
    "100": {"train": ["train-clean-100"]} | _HELD_OUT,
    "960": {"train": ["train-clean-100", "train-clean-360", "train-other-500"]} | _HELD_OUT,
}
"""The parts in each data dir."""


def parts_of(subset: str) -> list[str]:
    return [part for parts in SUBSETS[subset].values() for part in parts]
