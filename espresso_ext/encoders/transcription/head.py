"""What the ways to transcribe have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from espresso_ext.data.audio import Audio
from espresso_ext.encoders.source import FeatureSource


class CannotTranscribe(Exception):
    """The model gives only features. The message completes "It cannot transcribe, since..."."""


class Transcript(NamedTuple):
    text: str
    note: str | None = None
    """What went wrong in this utterance, for a warning."""


class Head(ABC):
    """The part of a pretrained model that turns its encoder's output into text. It is cheap to make and to pickle."""

    @abstractmethod
    def transcribe(
        self, source: FeatureSource, audio: Mapping[str, Audio], choice: Path, shards: Sequence[list[str]]
    ) -> Iterator[Transcript]:
        """A transcript for each utterance of `shards`, in order. The jobs agree on a precision in the file `choice`."""
