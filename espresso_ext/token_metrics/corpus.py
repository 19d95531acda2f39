"""What a scorecard knows of the utterances: their transcripts, speakers and any alignments."""

from collections.abc import Iterable
from functools import cached_property

from espresso_ext.data.datadir import DataDir
from espresso_ext.data.text import Normalizer, graphemes, mode_for
from espresso_ext.importing.shards.dataset import Dataset
from espresso_ext.kaldi.phones import Phones
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import digest


class Corpus:
    def __init__(self, data: DataDir | Dataset, phones: Phones | None) -> None:
        self.phones, self.warnings = phones, list[str]()
        self._data_dir = data if isinstance(data, DataDir) else None
        self.text: dict[str, str] = {}
        if isinstance(data, DataDir):
            self.path, self.utterances, self.speakers = data.path, set(data.audio), data.speakers_if_any()
            if (data.path / "text").exists():
                self.text = {key: " ".join(words) for key, words in data.text().items() if words}
            source = digest([], data.files("utt2spk", "text"))
        else:
            self.path, self.utterances, self.speakers, source = data.root, set(), {}, data.id()
            self._read(data)
        if not (self.text or phones):
            raise EspressoError(
                f"{self.path} has no transcripts.",
                "Give a data dir with `text`, name a dataset's column with --text-column, or give --alignments.",
            )
        self.id = digest([source, sorted(self.utterances), self.speakers, self.text, phones and phones.id])

    @cached_property
    def unit(self) -> str:
        """What the alignments' phones are, such as "letter". Finding out reads them."""
        return self.phones.unit(self._data_dir) if self.phones else "phone"

    def letters(self, utterances: Iterable[str]) -> dict[str, list[str]]:
        """The letters of those that have any words, without case, punctuation or tags."""
        texts = {key: self.text.get(key, "") for key in utterances}
        normalize = Normalizer(mode_for(texts.values(), True))
        spelt = {key: [each for word in normalize(text) for each in graphemes(word)] for key, text in texts.items()}
        return {key: letters for key, letters in spelt.items() if letters}

    def _read(self, dataset: Dataset) -> None:
        """No audio is decoded. The shards are read before they are tokenized, so that a fault is found early."""
        bad = []
        for entry in (entry for shard in dataset.shards for entry in dataset.entries(shard)):
            if entry.problem or not entry.audio:
                bad.append(f"{entry.where}: {str(entry.problem).rstrip('.')}.")
                if not dataset.skip_bad:
                    raise EspressoError(bad[0], "Correct it, or give --skip-bad to go on without it.")
                continue
            self.utterances.add(key := entry.audio.utterance)
            self.text |= {key: entry.text} if entry.text else {}
            self.speakers |= {key: entry.speaker} if entry.speaker else {}
        if bad:
            self.warnings.append(f"left out {len(bad)} bad entries, such as {bad[0]}")
