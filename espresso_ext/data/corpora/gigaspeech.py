"""GigaSpeech's rules for its transcripts."""

SUBSETS = ("XS", "S", "M", "L", "XL")
_GARBAGE = {"<SIL>", "<MUSIC>", "<NOISE>", "<OTHER>"}
_PUNCTUATION = {"<COMMA>", "<PERIOD>", "<QUESTIONMARK>", "<EXCLAMATIONPOINT>"}
_FILLERS = {"ACH", "AH", "EEE", "EH", "ER", "EW", "HA", "HEE", "HM", "HUH", "MM", "OOF", "UH", "UHH", "UM"}
_UNSCORED = _GARBAGE | _PUNCTUATION | _FILLERS | {"<UNK>"}


def training_text(text: str) -> str | None:
    """Without its punctuation. None for a segment that is to be left out of every set."""
    words = text.split()
    return None if _GARBAGE & set(words) else " ".join(word for word in words if word not in _PUNCTUATION)


def scored_words(words: list[str]) -> list[str]:
    """What counts of a reference or a hypothesis."""
    return [word for word in " ".join(words).upper().replace("-", " ").split() if word not in _UNSCORED]
