import numpy as np
import pytest
from support import make_store

from espresso_ext import fit_quantizer, load_quantizer
from espresso_ext.runtime.errors import EspressoError


def utterance(seed):
    """Its words, frames, and each frame's letter. The letters lie in quiet directions, below loud noise in others."""
    random = np.random.default_rng(seed)
    words = ["".join(random.permutation(list("abcd"))[:3]) for _ in range(4)]
    letters = np.repeat([" abcd".index(letter) for letter in " ".join(words)], 3)
    frames = np.hstack([np.eye(5)[letters], 4 * random.standard_normal((len(letters), 11))])
    return words, (7 + frames + 0.05 * random.standard_normal(frames.shape)).astype(np.float32), letters


def corpus(folder, count):
    made = {f"u{number:02d}": utterance(number) for number in range(count)}
    (folder / "wav.scp").write_text("".join(f"{key} {key}.wav\n" for key in made))
    (folder / "text").write_text("".join(f"{key} {' '.join(words)}\n" for key, (words, *_) in made.items()))
    return make_store(folder / "feats", {key: frames for key, (_, frames, _) in made.items()})


def test_its_codes_tell_the_letters_where_those_of_kmeans_do_not(tmp_path):
    store = corpus(tmp_path, 30)
    frames, letters = (np.concatenate([utterance(seed)[part] for seed in range(100, 120)]) for part in (1, 2))

    def purity(quantizer):
        counts = np.zeros((8, 5))
        np.add.at(counts, (quantizer.encode(frames)[:, 0], letters), 1)
        return counts.max(1).sum() / len(letters)

    fit_quantizer(store, "guided", num_codebooks=2, codebook_size=8, transcripts=tmp_path).save(tmp_path / "guided")
    guided = load_quantizer(tmp_path / "guided")
    assert purity(guided) > 0.95 and purity(fit_quantizer(store, codebook_size=8)) < 0.4
    assert (guided.decode(guided.encode(frames))[:, :5].argmax(1) == letters).mean() > 0.95


def test_it_needs_a_transcript_of_every_utterance(tmp_path):
    store = corpus(tmp_path, 3)
    with pytest.raises(EspressoError, match="Give --transcripts"):
        fit_quantizer(store, "guided", codebook_size=8)
    (other := tmp_path / "other").mkdir()
    corpus(other, 2)
    with pytest.raises(EspressoError, match="has no transcript of u02"):
        fit_quantizer(store, "guided", codebook_size=8, transcripts=other)
