"""Finding each speaker's channel, in recordings where the speakers have microphones of their own."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from espresso_ext.data.audio import Audio
from espresso_ext.importing.naming import Sound

_CLEARLY_LOUDER = 4  # In power, which is 6 dB.
_RATE, _FRAME = 8000, 80
_MOST_UTTERANCES = 50  # So many of a speaker's are enough to tell.


def with_own_channels(sound: list[Sound]) -> list[Sound]:
    """Give a speaker's utterances the channel on which that speaker is clearly loudest, in place of the mix.

    A recording stays mixed if it has one speaker, or if all its speakers are loudest on the same channel.
    """
    recordings: dict[tuple[str, int], dict[str | None, list[Audio]]] = defaultdict(lambda: defaultdict(list))
    for entry, audio, _, (_, _, count) in sound:
        if count > 1 and audio.end and audio.channel is None and not entry.is_prepared:
            recordings[audio.source, count][entry.speaker].append(audio)
    channels: dict[Audio, int | None] = {}
    for (_, count), speakers in recordings.items():
        own = _own_channels(list(speakers.values()), count) if len(speakers) > 1 else []
        if len(set(own)) > 1:
            channels |= {each: at for turns, at in zip(speakers.values(), own, strict=True) for each in turns}
    return [
        each._replace(audio=replace(each.audio, channel=channels[each.audio])) if each.audio in channels else each
        for each in sound
    ]


def _own_channels(speakers: list[list[Audio]], count: int) -> list[int | None]:
    """Each speaker's channel, judged by the times at which nobody else talks."""
    everyone = [each for turns in speakers for each in turns]
    talking = np.zeros(max(_frames(each).stop for each in everyone), int)
    for each in everyone:
        talking[_frames(each)] += 1
    own = []
    for turns in speakers:
        energy = np.zeros(count)
        for each in turns[:_MOST_UTTERANCES]:
            is_alone = np.repeat(talking[_frames(each)] == 1, _FRAME)
            samples = np.stack([replace(each, channel=at).read(_RATE)[: len(is_alone)] for at in range(count)])
            energy += np.square(samples - samples.mean(1, keepdims=True)) @ is_alone[: samples.shape[1]]
        second, first = np.sort(energy)[-2:]
        own.append(int(energy.argmax()) if first > _CLEARLY_LOUDER * second else None)
    return own


def _frames(audio: Audio) -> slice:
    return slice(int(audio.start * _RATE / _FRAME), int((audio.end or 0) * _RATE / _FRAME) + 1)
