"""A stack of LSTMs behind the convolutional front end."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from espresso_ext.acoustic.networks.base import Ends, Network
from espresso_ext.acoustic.networks.front_end import FrontEnd, FrontEndConfig
from espresso_ext.acoustic.options import option
from espresso_ext.compute.training_ops import dropout


@dataclass(frozen=True)
class LstmConfig(FrontEndConfig):
    encoder_rnn_hidden_size: int = option(320, "the width of each direction")
    encoder_rnn_layers: int = option(3, "the number of layers")
    encoder_rnn_bidirectional: bool = option(True, "make the layers bidirectional")
    encoder_rnn_residual: bool = option(
        False, "add residual connections; needs --encoder-multilayer-rnn-as-single-module False"
    )
    encoder_multilayer_rnn_as_single_module: bool = option(True, "as in Espresso, this rules out residual layers")
    dropout: float = option(0.4, "the default of --encoder-rnn-dropout-in and --encoder-rnn-dropout-out")
    encoder_rnn_dropout_in: float | None = option(None, "the dropout before the first layer")
    encoder_rnn_dropout_out: float | None = option(None, "the dropout after each layer")


class Lstm(Network):
    """There is a module for each layer. Weights in Espresso's other layout are renamed on loading."""

    names = ("speech_lstm_encoder_model", "speech_conv_lstm_encoder_model_wsj")
    Config = LstmConfig

    def __init__(self, config: LstmConfig, ends: Ends) -> None:
        super().__init__(config, ends)
        self.pre_encoder = FrontEnd(config, self.width, ends.in_channels)
        size, both = config.encoder_rnn_hidden_size, config.encoder_rnn_bidirectional
        widths = [self.pre_encoder.width] + [2 * size if both else size] * config.encoder_rnn_layers
        self.lstm = nn.ModuleList(nn.LSTM(width, size, bidirectional=both) for width in widths[:-1])
        self.residual = config.encoder_rnn_residual and not config.encoder_multilayer_rnn_as_single_module
        self._add_output([(width, self.pre_encoder.stride) for width in widths[1:]])

    def hidden_lengths(self, lengths: Tensor) -> Tensor:
        return self.pre_encoder.lengths(lengths)

    def _hidden(self, x: Tensor, lengths: Tensor) -> Iterator[Tensor]:
        shares = (self.config.encoder_rnn_dropout_in, self.config.encoder_rnn_dropout_out)
        before, after = (self.config.dropout if each is None else each for each in shares)
        x = dropout(self.pre_encoder(x, lengths), before, self.training).transpose(0, 1)
        for i, layer in enumerate(self.lstm):
            assert isinstance(layer, nn.LSTM)
            y = dropout(_run(layer, x, self.hidden_lengths(lengths)), after, self.training)
            x = x + y if self.residual and i else y
            yield x.transpose(0, 1)


def _run(layer: nn.LSTM, x: Tensor, lengths: Tensor) -> Tensor:
    """Run one layer on [T, B, width], in such a way that padding never affects a real frame."""
    if not layer.bidirectional:
        return layer(x)[0]
    if x.is_cuda:
        packed = pack_padded_sequence(x, lengths.cpu(), enforce_sorted=False)
        return pad_packed_sequence(layer(packed)[0], total_length=len(x))[0]
    # oneDNN's fast LSTM takes no packed sequences, so the backward direction reads each utterance reversed.
    steps, columns = torch.arange(len(x))[:, None], torch.arange(x.shape[1])
    reverse = torch.where(steps < lengths, lengths - 1 - steps, steps)
    zeros = x.new_zeros(1, x.shape[1], layer.hidden_size)
    forward, backward = (
        torch.lstm(inputs, (zeros, zeros), tuple(weights), True, 1, 0.0, layer.training, False, False)[0]
        for inputs, weights in zip((x, x[reverse, columns]), layer.all_weights, strict=True)
    )
    return torch.cat([forward, backward[reverse, columns]], 2)
