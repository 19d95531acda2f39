"""Voice activity detection with Silero VAD, and cutting a recording into utterances at its pauses."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby, pairwise
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np

from espresso_ext.compute.windows import cut
from espresso_ext.data.audio import Audio
from espresso_ext.kaldi.ctm import Word

MAX_UTTERANCE_SECONDS = 20.0
"""Encoders and acoustic models are trained on utterances of seconds, and do worse on minutes."""
_RATE, _HOP = 16000, 512  # The detector gives one probability for each 512 samples.
_WINDOW, _CONTEXT = 1024, 64  # In hops: half a minute, of which two seconds settle the detector's state.
_THRESHOLD = 0.3  # Below the detector's default of 0.5, because to lose speech is worse than to keep noise.
_MARGIN = 0.2  # Seconds of each neighbouring pause that an utterance keeps, for the weak sounds at its edges.
_WORD_MARGIN = 0.1  # Seconds by which a word may reach into a pause. A pause of twice that can lie within a word.


class Span(NamedTuple):
    """Seconds from the start of the recording."""

    start: float
    end: float


def speech_spans(audio: Audio) -> list[Span]:
    """The stretches of speech, in order. Each is short enough for an utterance, and a pause of 0.1 s ends one."""
    return next(speech_spans_of_each([audio]))


def speech_spans_of_each(audio: Sequence[Audio]) -> Iterator[list[Span]]:
    """The same for many recordings, on all the cores."""
    _, spans_from_probabilities = _silero()
    for number, windows in groupby(_probabilities(audio), key=itemgetter(0)):
        found = spans_from_probabilities(
            [probability for _, window in windows for probability in window],
            threshold=_THRESHOLD,
            min_speech_duration_ms=60,
            max_speech_duration_s=MAX_UTTERANCE_SECONDS - 2 * _MARGIN,
            audio_length_samples=int(audio[number].duration() * _RATE),
        )
        start = audio[number].start
        yield [Span(start + each["start"] / _RATE, start + each["end"] / _RATE) for each in found]


def utterances(audio: Audio, spans: list[Span], max_pause: float = 1.0) -> list[Audio]:
    """Parts of `audio` that hold its speech `spans`, last at most 20 s and do not overlap.

    A pause of over `max_pause` seconds always ends an utterance. Speech that is still too long is cut at its longest
    pauses. The parts keep the id of `audio`.
    """
    groups = _grouped(spans, max_pause)
    middles = [(before.end + after.start) / 2 for before, after in pairwise(groups)]
    limits = [audio.start, *middles, audio.start + audio.duration()]
    return [
        replace(audio, start=max(start - _MARGIN, limits[number]), end=min(end + _MARGIN, limits[number + 1]))
        for number, (start, end) in enumerate(groups)
    ]


def within_speech(words: Iterable[Word], spans: list[Span]) -> Iterator[Word]:
    """Shorten each word to the stretch of speech that holds most of it. A word outside all speech stays as it is.

    The decoder sometimes counts a pause, or a breath in it, as part of the next or the last word.
    """
    stretches = _grouped(spans, 2 * _WORD_MARGIN)
    for word in words:
        first = bisect_right(stretches, word.start, key=attrgetter("end"))
        if touched := stretches[first : bisect_left(stretches, word.end, key=attrgetter("start"))]:
            _, speech = max((min(word.end, each.end) - max(word.start, each.start), each) for each in touched)
            start = max(word.start, round(speech.start - _WORD_MARGIN, 2))
            end = min(word.end, round(speech.end + _WORD_MARGIN, 2))
            yield word._replace(start=start, duration=round(end - start, 2))
        else:
            yield word


def _grouped(spans: list[Span], max_pause: float) -> list[Span]:
    """Join neighbouring spans across the shortest pauses first, for as long as the result is short enough."""
    pauses = sorted((after.start - before.end, number) for number, (before, after) in enumerate(pairwise(spans)))
    last_of = {number: number for number in range(len(spans))}  # Each group's last span, by its first.
    first_of = dict(last_of)  # And its first span, by its last.
    for pause, number in pauses:
        first, last = first_of[number], last_of[number + 1]
        if pause <= max_pause and spans[last].end - spans[first].start <= MAX_UTTERANCE_SECONDS - 2 * _MARGIN:
            del first_of[number], last_of[number + 1]
            last_of[first], first_of[last] = last, first
    return [Span(spans[first].start, spans[last].end) for first, last in last_of.items()]


def _probabilities(audio: Sequence[Audio]) -> Iterator[tuple[int, list[float]]]:
    """For each window, its recording's place in `audio`, and the probability of speech in each of its hops."""
    import torch

    from espresso_ext.compute.threads import parallel_map

    detect, _ = _silero()
    windows = (
        (number, *window)
        for number, each in enumerate(audio)
        for window in cut(each.blocks(_RATE), _HOP, _WINDOW, _CONTEXT)
    )

    def of_window(window: tuple[int, np.ndarray, slice]) -> tuple[int, list[float]]:
        number, values, keep = window
        return number, detect(_at_full_scale(values))[keep] if len(values) else []

    return parallel_map(of_window, windows, torch.device("cpu"))


def _at_full_scale(samples: np.ndarray) -> np.ndarray:
    """The detector misses very quiet speech, which the encoder would still hear."""
    return samples / max(np.abs(samples).max(initial=0), 1e-4)


@cache
def _silero() -> tuple[Callable[[np.ndarray], list[float]], Any]:
    """The function from samples to each hop's probability, and the one that turns those into spans.

    Silero's own loop runs the whole network for one hop at a time. Only its LSTM needs that, so we call its parts.
    """
    import torch

    threads = torch.get_num_threads()
    import silero_vad

    torch.set_num_threads(threads)  # Importing silero_vad leaves torch with one thread.
    network = silero_vad.load_silero_vad()._model
    cell, before = network.decoder.rnn, network.context_size_samples
    lstm = torch.nn.LSTM(cell.weight_ih.shape[1], cell.weight_hh.shape[1], device="meta")
    lstm.load_state_dict({f"{name}_l0": weight for name, weight in cell.state_dict().items()}, assign=True)

    @torch.no_grad()
    def detect(samples: np.ndarray) -> list[float]:
        padded = torch.from_numpy(np.pad(samples.astype(np.float32), (before, -len(samples) % _HOP)))
        with torch.jit.optimized_execution(False):  # It would compile the parts again for each new length.
            features = network.encoder(network.run_extractors(padded.unfold(0, before + _HOP, _HOP)))
            return network.decoder.decoder(lstm(features[..., 0])[0][..., None]).flatten().tolist()

    return detect, silero_vad.get_speech_timestamps_from_probs
