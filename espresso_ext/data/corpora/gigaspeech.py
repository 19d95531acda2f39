"""GigaSpeech's rules for its transcripts."""

SUBSETS = ("XS", "S", "M", "L", "XL")
_GARBAGE = {"<SIL>", "<MUSIC>", "<NOISE>", "<OTHER>"}
_PUNCTUATION = {"<COMMA>", "<PERIOD>", "<QUESTIONMARK>", "<EXCLAMATIONPOINT>"}
_FILLERS = {"ACH", "AH", "EEE", "EH", "ER", "EW", "HA", "HEE", "HM", "HUH", "MM", "OOF", "UH", "UHH", "UM"}
_UNSCORED = _GARBAGE | _PUNCTUATION | _FILLERS | {"<UNK>"}


def training_text(text: str) -> str | None:
    """The text without its punctuation tags, or None for a segment of silence, music or noise."""
    words = text.split()
    return None if _GARBAGE & set(words) else " ".join(word for word in words if word not in _PUNCTUATION)


def scored_words(words: list[str]) -> list[str]:
    """The words of a reference or a hypothesis that the official scoring counts."""
    return [word for word in " ".join(words).upper().replace("-", " ").split() if word not in _UNSCORED]
