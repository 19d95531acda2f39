"""Data dirs as lhotse's cuts."""

from pathlib import Path
from typing import Any

from espresso_ext.data.datadir import DataDir


def data_cuts(data: DataDir) -> dict[str, Any]:
    """A cut for each utterance, with its speaker and transcript where the data dir has them."""
    from lhotse import AudioSource, MonoCut, MultiCut, Recording, SupervisionSegment

    speakers = data.speakers() if (data.path / "utt2spk").exists() else {}
    text = {key: " ".join(words) for key, words in data.text().items()} if (data.path / "text").exists() else {}
    recordings: dict[str, Any] = {}
    cuts = {}
    for key, audio in data.audio.items():
        if audio.source not in recordings:
            samples, rate, channels = audio.header()
            kind, place = (
                ("command", audio.source[:-1]) if audio.is_command else ("file", str(Path(audio.source).absolute()))
            )
            source = AudioSource(kind, list(range(channels)), place)
            recordings[audio.source] = Recording(data.recording_of[key], [source], rate, samples, samples / rate)
        recording, seconds = recordings[audio.source], audio.duration()
        cut, channel = (MonoCut, 0) if recording.num_channels == 1 else (MultiCut, recording.channel_ids)
        said = SupervisionSegment(key, recording.id, 0, seconds, channel, text.get(key), speaker=speakers.get(key))
        cuts[key] = cut(key, audio.start, seconds, channel, [said], recording=recording)
    return cuts
