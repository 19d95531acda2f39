"""Training RepCodec, from a network that passes the principal axes through to k-means and back."""

import math
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from espresso_ext.compute.backends import has_bf16, plain_ops, rough_ops
from espresso_ext.quantizers.clustering import nearest, principal_axes, residual_kmeans, standardize, sums_by_code
from espresso_ext.quantizers.repcodec_config import Training, read_config
from espresso_ext.quantizers.repcodec_network import Shape, forward, torch_conv
from espresso_ext.quantizers.sampling import sample_frames, sample_runs
from espresso_ext.quantizers.settings import QuantizerSettings
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import replacing, write_lines
from espresso_ext.stores.base import Store

_EPOCHS, _MIN_STEPS, _MAX_STEPS = 20, 100, 200_000
_START_FRAMES_PER_CODE = 250
_RATE = 0.5
"""The peak learning rate, times the width."""
_DECAY = 0.99
_DEAD = 0.03
"""A code is dead when its use falls to this share of an even use."""
_SAVE_SECONDS = 20


def default_width(frames: int, dim: int) -> int:
    """Time grows with its square, so little speech gets a narrow network: 128 up to an hour, 768 past 25 hours."""
    return min(max(dim, 128), 128 * math.ceil(math.sqrt(frames / 180_000)))


class Trainer:
    """Each step's batch follows from the seed and the step's number, so a resumed run ends as an undisturbed one."""

    def __init__(self, features: Store, settings: QuantizerSettings, device: torch.device, scratch: Path) -> None:
        self.features, self.seed, self.device, self.scratch = features, settings.seed, device, scratch
        frames, dim = sum(features.lengths().values()), features.width
        shape, self.training = Shape.of_width(dim, default_width(frames, dim)), Training()
        if settings.config:
            shape, self.training = read_config(settings.config, dim)
        if width := settings.width:
            shape = replace(shape, encode_channels=width, decode_channels=width, code_dim=width)
        self.shape = replace(shape, codebook_num=settings.num_codebooks, codebook_size=settings.codebook_size)
        self.pool_frames = min(frames, settings.frames_in_memory(dim))
        self.length = min(self.training.batch_length, self.pool_frames) // shape.stride * shape.stride
        batch = self.training.batch_size * self.training.batch_length
        scaled = min(max(_EPOCHS * frames // batch, _MIN_STEPS), _MAX_STEPS)
        self.steps = settings.steps or self.training.train_max_steps or scaled
        self.frames_seen = min(frames, self.steps * batch)
        self.steps_per_pool = self.steps if self.pool_frames == frames else max(1, self.pool_frames // batch)

    def run(self) -> dict[str, Tensor]:
        """The weights, with `codebooks`, `mean` and `scale`."""
        file, training = self.scratch / ".checkpoint.pt", self.training
        saved: dict = torch.load(file, self.device, weights_only=True) if file.exists() else {"tensors": self._start()}
        self.tensors = saved["tensors"]
        weights = [self.tensors[name].requires_grad_() for name in self.shape.weights()]
        optimizer = torch.optim.Adam(weights, betas=training.betas, weight_decay=training.weight_decay, fused=True)
        if "optimizer" in saved:
            optimizer.load_state_dict(saved["optimizer"])
        peak, first = training.lr or _RATE / max(self.shape.encode_channels, 128), saved.get("step", 0)
        due, pool = time.monotonic() + _SAVE_SECONDS, torch.empty(self.pool_frames, self.features.width)
        for step in range(first, self.steps):
            if step == first or step % self.steps_per_pool == 0:
                self._fill(pool, step // self.steps_per_pool)
            starts = np.random.default_rng([self.seed, step]).integers(
                len(pool) - self.length + 1, size=training.batch_size
            )
            batch = torch.stack([pool[start : start + self.length] for start in starts]).to(self.device)
            optimizer.param_groups[0]["lr"] = peak * min(
                (step + 1) / min(0.1 * self.steps, 2000), 1 - step / self.steps
            )
            optimizer.zero_grad()
            loss, error = self._loss((batch - self.tensors["mean"]) / self.tensors["scale"])
            loss.backward()
            if training.grad_norm > 0:
                torch.nn.utils.clip_grad_norm_(weights, training.grad_norm)
            optimizer.step()
            if time.monotonic() > due:
                print(f"step {step + 1} of {self.steps}: error {error:.4f}", flush=True)
                with replacing(file) as temporary:
                    torch.save(
                        {"tensors": self.tensors, "optimizer": optimizer.state_dict(), "step": step + 1}, temporary
                    )
                write_lines(self.scratch / ".progress", [(step + 1) / self.steps])
                due = time.monotonic() + _SAVE_SECONDS
        return {name: tensor for name, tensor in self.tensors.items() if name != "use"}

    def _fill(self, pool: Tensor, number: int) -> None:
        """Utterances lie end to end, so that those shorter than a crop are used too."""
        row = 0
        for run in sample_runs(self.features, len(pool), [self.seed, number]):
            pool[row : row + len(run)] = torch.from_numpy(run)
            row += len(run)

    def _start(self) -> dict[str, Tensor]:
        shape, ops = self.shape, rough_ops(self.device)
        count = min(self.pool_frames, _START_FRAMES_PER_CODE * shape.codebook_size)
        x = torch.from_numpy(sample_frames(self.features, count, self.seed)).to(self.device)
        mean, scale = standardize(x)
        axes, random = principal_axes(x, ops), torch.Generator().manual_seed(self.seed)
        tensors = {name: torch.zeros(size) for name, size in shape.weights().items()}
        convs = [conv for layer in shape.encoder() + shape.decoder() for conv in layer]
        for conv in convs:
            weight = tensors[f"{conv.name}.weight"]
            # A residual unit starts silent, with a random first half. The other layers pass their inputs on.
            spread = 1 if conv.name.endswith("conv1.conv") and "res_units" in conv.name else 0.01
            weight.normal_(0, spread / math.sqrt(conv.inputs * conv.kernel), generator=random)
            if "res_units" not in conv.name:
                through = torch.eye(*conv.shape[:2]) / (1 if conv.transposed else conv.stride)
                through = (
                    through @ axes.cpu()
                    if conv == convs[0]
                    else axes.cpu().T @ through
                    if conv == convs[-1]
                    else through
                )
                weight[..., conv.padding : conv.padding + conv.stride] += through[..., None]
        narrowest = min(shape.code_dim, *(conv.outputs for layer in shape.encoder() for conv in layer), len(axes))
        latents = functional.pad(x @ axes[:narrowest].T, (0, shape.code_dim - narrowest))
        books = residual_kmeans(latents, shape.codebook_num, shape.codebook_size, np.random.default_rng(self.seed), ops)
        tensors |= {"codebooks": books, "use": torch.ones(books.shape[:2]), "mean": mean, "scale": scale}
        return {name: tensor.to(self.device) for name, tensor in tensors.items()}

    def _loss(self, x: Tensor) -> tuple[Tensor, float]:
        """RepCodec's loss, and the share of the variance that is lost."""
        apply, training = partial(torch_conv, self.tensors), self.training
        with torch.autocast(self.device.type, torch.bfloat16, has_bf16(self.device)):
            latents = forward(self.shape.encoder(), apply, x).float()
        quantized = self._quantize(latents.detach().flatten(0, 1)).view_as(latents)
        with torch.autocast(self.device.type, torch.bfloat16, has_bf16(self.device)):
            y = forward(self.shape.decoder(), apply, latents + (quantized - latents).detach()).float()
        if y.shape != x.shape:
            raise EspressoError(
                f"this config turns {x.shape[1]} frames into {y.shape[1]}.",
                "Give odd kernel sizes, and the decoder the encoder's strides.",
            )
        error = (functional.l1_loss if training.loss_type == "l1" else functional.mse_loss)(y, x)
        loss = training.lambda_repr_reconstruct_loss * error + training.lambda_vq_loss * functional.mse_loss(
            latents, quantized
        )
        if not math.isfinite(loss.item()):
            raise EspressoError("RepCodec's training has diverged.", "Lower the learning rate (`lr` in a --config).")
        return loss, error.item()

    def _quantize(self, latents: Tensor) -> Tensor:
        """Also moves each code to the running mean of its inputs, and dead codes to inputs from all over the batch."""
        rest = latents.contiguous()
        for codebook, use in zip(self.tensors["codebooks"], self.tensors["use"], strict=True):
            codes = nearest(codebook, plain_ops(self.device))(rest)
            sums, counts = sums_by_code(rest, codes, len(codebook))
            inputs, rest, weight = rest, rest - codebook[codes], (1 - _DECAY) * len(codebook) / len(rest)
            totals = _DECAY * use[:, None] * codebook + weight * sums
            use.mul_(_DECAY).add_(weight * counts)
            codebook.copy_(totals / use[:, None])
            dead = (use < _DEAD).nonzero()[: len(rest), 0]
            codebook[dead], use[dead] = inputs[:: len(rest) // max(len(dead), 1)][: len(dead)], 10 * _DEAD
        return latents - rest
