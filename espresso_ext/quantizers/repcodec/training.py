"""Training RepCodec. The network starts out as a PCA followed by k-means, and so needs few steps.

The layers and the loss are the published ones, with more weight on the commitment loss. A training YAML may set the
`model_params` and the fields of `Training`, in which `lr` is the peak learning rate.
"""

import logging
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
from espresso_ext.compute.device import to_device
from espresso_ext.quantizers.clustering import nearest, principal_axes, residual_kmeans, standardize, sums_by_code
from espresso_ext.quantizers.outliers import clip_outliers
from espresso_ext.quantizers.repcodec.config import Training, read_config
from espresso_ext.quantizers.repcodec.network import forward, network_input, torch_conv
from espresso_ext.quantizers.repcodec.shape import Shape
from espresso_ext.quantizers.sampling import sample_frames, sample_runs
from espresso_ext.quantizers.settings import QuantizerSettings
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import replacing, write_lines
from espresso_ext.stores.base import Store

_EPOCHS, _MIN_STEPS, _MAX_STEPS = 20, 100, 200_000
_START_FRAMES_PER_CODE = 250
_RATE = 0.5
"""The peak learning rate is this, divided by the width of the layers."""
_DECAY = 0.99
_DEAD = 0.03
"""A code is dead when it is used this much less often than the average code."""
_SAVE_SECONDS = 20

logger = logging.getLogger(__name__)


def default_width(frames: int, dim: int) -> int:
    """128 channels for up to an hour of speech, and 768 past 25 hours. Training time grows with the width squared."""
    return min(max(dim, 128), 128 * math.ceil(math.sqrt(frames / 180_000)))


class Trainer:
    """Trains on random crops from a pool of frames, which is refilled if the features do not all fit in it.

    A step's batch depends only on the seed and the step's number, so a resumed run ends like an uninterrupted one.
    """

    def __init__(self, features: Store, settings: QuantizerSettings, device: torch.device, scratch: Path) -> None:
        self.features, self.seed, self.device, self.scratch = features, settings.seed, device, scratch
        frames, dim = sum(features.lengths().values()), features.width
        shape, self.training = Shape.of_width(dim, default_width(frames, dim)), Training()
        if config := settings.options.get("config"):
            shape, self.training = read_config(config, dim)
        if width := settings.options.get("width"):
            shape = replace(shape, encode_channels=width, decode_channels=width, code_dim=width)
        self.shape = replace(shape, codebook_num=settings.num_codebooks, codebook_size=settings.codebook_size)
        self.pool_frames = min(frames, settings.frames_in_memory(dim))
        self.crop_frames = min(self.training.batch_length, self.pool_frames) // shape.stride * shape.stride
        if self.crop_frames == 0:
            raise EspressoError(
                f"this config's strides need crops of at least {shape.stride} frames.", "Raise batch_length in it."
            )
        batch = self.training.batch_size * self.training.batch_length
        default_steps = min(max(_EPOCHS * frames // batch, _MIN_STEPS), _MAX_STEPS)
        self.steps = settings.options.get("steps") or self.training.train_max_steps or default_steps
        self.frames_seen = min(frames, self.steps * batch)
        self.steps_per_pool = self.steps if self.pool_frames == frames else max(1, self.pool_frames // batch)

    def run(self) -> dict[str, Tensor]:
        """Train, or resume from the checkpoint. Returns the weights, `codebooks`, and what `network_input` needs."""
        file, training = self.scratch / ".checkpoint.pt", self.training
        saved: dict = torch.load(file, self.device, weights_only=True) if file.exists() else {"tensors": self._start()}
        self.tensors = saved["tensors"]
        weights = [self.tensors[name].requires_grad_() for name in self.shape.weights()]
        optimizer = torch.optim.Adam(weights, betas=training.betas, weight_decay=training.weight_decay, fused=True)
        if "optimizer" in saved:
            optimizer.load_state_dict(saved["optimizer"])
        peak, first = training.lr or _RATE / max(self.shape.encode_channels, 128), saved.get("step", 0)
        pool = torch.empty(self.pool_frames, self.features.width, device=self.device)
        due, total_loss = time.monotonic() + _SAVE_SECONDS, pool.new_zeros(())
        for step in range(first, self.steps):
            if step == first or step % self.steps_per_pool == 0:
                self._fill(pool, step // self.steps_per_pool)
            optimizer.param_groups[0]["lr"] = peak * min(
                (step + 1) / min(0.1 * self.steps, 2000), 1 - step / self.steps
            )
            loss, error = self._step(pool, step, optimizer)
            total_loss += loss  # It is read only at a checkpoint, because reading it waits for a GPU.
            if time.monotonic() > due:
                _check_finite(total_loss)
                logger.info("step %d of %d: error %.4f", step + 1, self.steps, error.item())
                with replacing(file) as temporary:
                    torch.save(
                        {"tensors": self.tensors, "optimizer": optimizer.state_dict(), "step": step + 1}, temporary
                    )
                write_lines(self.scratch / ".progress", [(step + 1) / self.steps])
                due = time.monotonic() + _SAVE_SECONDS
        _check_finite(total_loss)
        return {name: tensor for name, tensor in self.tensors.items() if name != "use"}

    def _step(self, pool: Tensor, step: int, optimizer: torch.optim.Optimizer) -> tuple[Tensor, Tensor]:
        """Update the weights and the codebooks from one batch. Returns the loss and the reconstruction error."""
        random = np.random.default_rng([self.seed, step])
        starts = random.integers(len(pool) - self.crop_frames + 1, size=self.training.batch_size)
        batch = pool[to_device(starts[:, None] + np.arange(self.crop_frames), self.device)]
        optimizer.zero_grad()
        loss, error = self._loss(network_input(self.tensors, batch))
        loss.backward()
        if self.training.grad_norm > 0:
            torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], self.training.grad_norm)
        optimizer.step()
        return loss.detach(), error.detach()

    def _fill(self, pool: Tensor, number: int) -> None:
        """Fill the pool with random utterances. They lie end to end, so those shorter than a crop are used too."""
        row = 0
        for run in sample_runs(self.features, len(pool), [self.seed, number]):
            pool[row : row + len(run)] = to_device(run, self.device)
            row += len(run)

    def _start(self) -> dict[str, Tensor]:
        """The first weights: the encoder projects on the principal axes, and the decoder projects back."""
        shape, ops = self.shape, rough_ops(self.device)
        count = min(self.pool_frames, _START_FRAMES_PER_CODE * shape.codebook_size)
        outliers = clip_outliers(frames := sample_frames(self.features, count, self.seed))
        x = torch.from_numpy(frames).to(self.device)
        mean, scale = standardize(x)
        axes, random = principal_axes(x, ops), torch.Generator().manual_seed(self.seed)
        tensors = {name: torch.zeros(size) for name, size in shape.weights().items()}
        convs = [conv for layer in shape.encoder() + shape.decoder() for conv in layer]
        for conv in convs:
            weight = tensors[f"{conv.name}.weight"]
            # A residual unit adds almost nothing at first: only its first convolution has weights of full size.
            spread = 1 if conv.name.endswith("conv1.conv") and "res_units" in conv.name else 0.01
            weight.normal_(0, spread / math.sqrt(conv.inputs * conv.kernel), generator=random)
            if "res_units" not in conv.name:
                identity = torch.eye(*conv.shape[:2]) / (1 if conv.transposed else conv.stride)
                if conv == convs[0]:
                    identity = identity @ axes.cpu()
                elif conv == convs[-1]:
                    identity = axes.cpu().T @ identity
                weight[..., conv.padding : conv.padding + conv.stride] += identity[..., None]
        narrowest = min(shape.code_dim, *(conv.outputs for layer in shape.encoder() for conv in layer), len(axes))
        latents = functional.pad(x @ axes[:narrowest].T, (0, shape.code_dim - narrowest))
        books = residual_kmeans(latents, shape.codebook_num, shape.codebook_size, np.random.default_rng(self.seed), ops)
        tensors |= {"codebooks": books, "use": torch.ones(books.shape[:2]), "mean": mean, "scale": scale}
        if outliers:
            tensors |= {f"outlier_{name}": torch.from_numpy(array) for name, array in vars(outliers).items()}
        return {name: tensor.to(self.device) for name, tensor in tensors.items()}

    def _loss(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """RepCodec's loss on standardized frames, and the reconstruction error within it."""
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
        return loss, error

    def _quantize(self, latents: Tensor) -> Tensor:
        """The latents' quantized values. This also updates the codebooks.

        Each code moves to the running mean of its inputs. Dead codes move to inputs spread evenly over the batch.
        """
        residual, count, ops = latents.contiguous(), len(latents), plain_ops(self.device)
        for codebook, use in zip(self.tensors["codebooks"], self.tensors["use"], strict=True):
            inputs, codes = residual, nearest(codebook, ops)(residual)
            residual = inputs - codebook[codes]
            sums, counts = sums_by_code(inputs, codes, len(codebook))
            weight = (1 - _DECAY) * len(codebook) / count
            totals = _DECAY * use[:, None] * codebook + weight * sums
            use.mul_(_DECAY).add_(weight * counts)

            # Masks take the place of a list of the dead codes, whose length a GPU would have to report.
            rank = (use < _DEAD).cumsum(0)
            revived = (use < _DEAD) & (rank <= count)
            rows = ((rank - 1) * (count // revived.sum().clamp_min(1))).clamp(0, count - 1)
            codebook.copy_(torch.where(revived[:, None], inputs[rows], totals / use[:, None]))
            use.masked_fill_(revived, 10 * _DEAD)
        return latents - residual


def _check_finite(loss: Tensor) -> None:
    if not loss.isfinite():
        raise EspressoError("RepCodec's training has diverged.", "Lower the learning rate (`lr` in a --config).")
