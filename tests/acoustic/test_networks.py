import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from espresso_ext import EspressoError
from espresso_ext.acoustic.augment import SpecAugment
from espresso_ext.acoustic.networks import Ends, build_network
from espresso_ext.compute.backends import plain_ops
from espresso_ext.compute.torch_ops import TorchOps

FRONT_END = {"encoder_conv_channels": "[3, 4]", "encoder_conv_kernel_sizes": "3", "encoder_conv_strides": "[2, (1, 2)]"}
SETTINGS = [
    ("speech_tdnn", {"hidden_sizes": "8", "kernel_sizes": "[5, 3, 3]", "dilations": "[1, 2, 3]", "residual": True}),
    ("speech_tdnn_wsj", {"hidden_sizes": "8", "kernel_sizes": "[3, 4, 3]", "strides": "[2, 1, 3]", "dilations": "1"}),
    ("speech_lstm_encoder_model", FRONT_END | {"encoder_rnn_hidden_size": 5}),
    (
        "speech_lstm_encoder_model",
        {"encoder_conv_channels": "None", "encoder_rnn_hidden_size": 5, "encoder_rnn_bidirectional": False},
    ),
    (
        "speech_transformer_encoder_model",
        FRONT_END | {"encoder_embed_dim": 8, "encoder_ffn_embed_dim": 9, "encoder_layers": 2},
    ),
]


@pytest.mark.parametrize(("arch", "settings"), SETTINGS)
@given(st.lists(st.integers(5, 40), min_size=1, max_size=4), st.sampled_from([Ends(6, 4), Ends(3, 4, 9, ratio=2)]))
@torch.inference_mode()
def test_an_utterance_gives_the_same_output_alone_padded_and_compiled(arch, settings, lengths, ends):
    torch.manual_seed(0)
    network = build_network(arch, settings | {"embed_dim": 6}, ends)
    batch = torch.randint(9, (len(lengths), 40, 3)) if ends.codebook_size else torch.randn(len(lengths), 40, 6)
    network(batch, torch.tensor(lengths))  # Moves the norms' statistics away from their start.
    together, counts = network.eval()(batch, torch.tensor(lengths)), network.output_lengths(torch.tensor(lengths))
    utterances = [x[:length] for x, length in zip(batch, lengths, strict=True)]
    compiled = network.compiled(plain_ops(torch.device("cpu")))(utterances)
    for x, count, padded, fast in zip(utterances, counts, together, compiled, strict=True):
        alone = network(x[None], torch.tensor([len(x)]))[0]
        assert len(alone) == count or ends.ratio
        torch.testing.assert_close(padded[:count], alone[:count], atol=1e-5, rtol=0)
        torch.testing.assert_close(fast, alone[:count], atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("arch", "settings", "message"),
    [
        ("speech_tdnn", {"kernel_sizes": "[3, 3]"}, "each of 5 layers"),
        ("speech_tdnn", {"strides": "0"}, "above 0"),
        ("speech_transformer_encoder_model", {"encoder_learned_pos": True}, "must be False"),
        ("transformer", {}, "not a hybrid model"),
    ],
)
def test_impossible_settings_are_refused(arch, settings, message):
    with pytest.raises(EspressoError, match=message):
        build_network(arch, settings, Ends(8, 4))


def test_specaugment_masks_bands_and_spans_within_each_utterance():
    torch.manual_seed(0)
    augment = SpecAugment.parse("{'F': 5, 'num_freq_masks': 1, 'time_mask_N': 2, 'time_mask_T': 99, 'p': 0.1}")
    batch, bands, spans = torch.rand(2, 100, 20), [], []
    for _ in range(100):
        changed = augment(batch, torch.tensor([100, 50])) != batch
        assert not changed[1, 50:].any() and (changed[0] == changed[0].all(0) | changed[0].all(1)[:, None]).all()
        bands.append(int(changed[0].all(0).sum()))
        spans.append(int(changed[1].all(1).sum()))
    assert set(bands) == set(range(6)) and 8 <= max(spans) <= 10


def test_time_warping_keeps_the_length_and_the_order():
    torch.manual_seed(0)
    ramp = torch.arange(60.0)[None, :, None]
    warped = SpecAugment.parse("{'time_warp_W': 10}")(ramp, torch.tensor([60]))
    assert 0 < (warped - ramp).abs().max() <= 10 and (np.diff(warped[0, :, 0]) >= 0).all()


class CountedOperations(TorchDispatchMode):
    """Counts the operations on the device that compute something, as opposed to those that make a view."""

    count = 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        self.count += getattr(result, "is_meta", False) and not operation.is_view
        return result


@pytest.mark.parametrize("ends", [Ends(6, 4), Ends(3, 4, 9, ratio=2)])
@pytest.mark.parametrize(("arch", "settings"), [SETTINGS[1], SETTINGS[4]])
def test_a_batch_never_waits_for_the_device_and_its_size_adds_no_operations(arch, settings, ends):
    """Tensors on the meta device have no values, so any step that reads one back fails."""
    run, counts = build_network(arch, settings, ends).compiled(TorchOps("fp32", torch.device("meta"))), []
    for size in (4, 64):
        shapes = [(20 + i % 4, ends.input_dim) for i in range(size)]
        with torch.no_grad(), CountedOperations() as operations:
            run([torch.zeros(shape, dtype=torch.long if ends.codebook_size else torch.float) for shape in shapes])
        counts.append(operations.count)
    assert 0 < counts[1] == counts[0]
