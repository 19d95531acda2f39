"""Scoring sentences with a causal language model of Hugging Face's transformers."""

import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor

from espresso_ext.compute.backends import has_bf16, plain_ops
from espresso_ext.compute.device import choose_device
from espresso_ext.compute.native_ops import NativeOps
from espresso_ext.compute.threads import parallel_map
from espresso_ext.compute.torch_ops import BackEndLinear
from espresso_ext.data.text import join_words
from espresso_ext.runtime.errors import EspressoError

Tokens = tuple[int, ...]

_FINAL_MARKS = ".?!\u3002\uff1f\uff01\u0964\u061f"
_PROMPT_SIZE = 256
"""The most tokens of examples that the model reads first."""
_TREE_SIZE = 256
"""Tokens in one pass of the model. Attention's work grows with the square of this."""


@dataclass
class _Tree:
    """A prefix tree of sentences, laid out as one sequence in which each token attends only to its ancestors."""

    nodes: dict[tuple[int, int], int] = field(default_factory=dict)
    """The number of each node, by its parent's number and its token. The root's parent is -1."""
    paths: list[list[int]] = field(default_factory=list)
    """The nodes of each sentence."""

    def add(self, tokens: Tokens) -> None:
        node, path = -1, []
        for token in tokens:
            path.append(node := self.nodes.setdefault((node, token), len(self.nodes)))
        self.paths.append(path)


def _trees(sentences: Iterable[Tokens]) -> Iterator[_Tree]:
    tree = _Tree()
    for tokens in sentences:
        if len(tree.nodes) >= _TREE_SIZE:
            yield tree
            tree = _Tree()
        tree.add(tokens)
    if tree.paths:
        yield tree


def _load(name: str) -> tuple[Any, Any, bool]:
    """The tokenizer, the model, and whether the files had all of its weights."""
    import transformers

    transformers.logging.set_verbosity_error()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    try:
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise EspressoError(
            f"{name} is not an ARPA file here, and does not load as a causal LM: {cause}",
            "Check the name and the network, or download the whole model elsewhere and give its folder.",
        ) from None
    model, loading = loaded
    return tokenizer, model, not loading["missing_keys"]


class NeuralLm:
    """`name` is a model on the hub, or a folder. Unless `exact` is set, it runs in int8 on our kernels, or in bf16.

    The model first reads as many of the `examples` as fit its prompt, which shows it what kind of sentence to expect.
    """

    def __init__(
        self, name: str, examples: Sequence[Sequence[str]] = (), device: str = "cpu", exact: bool = False
    ) -> None:
        self.name, self._device = name, choose_device(device)
        self._tokenizer, self._model, is_whole = _load(name)
        self._model.to(self._device)
        self._limit = getattr(self._model.config, "max_position_embeddings", None) or math.inf
        # In Llama 3 and Qwen, a mark and the line breaks after it are one token.
        ends = {self._encode(f"a{mark}{breaks}")[1:] for mark in _FINAL_MARKS for breaks in ("", "\n", "\n\n")}
        self._ends = sorted(({end[0] for end in ends if len(end) == 1} | {self._tokenizer.eos_token_id}) - {None})
        self._usual_case = cache(self._choose_case)
        starts = (self._tokenizer.bos_token_id, self._tokenizer.eos_token_id)
        self._prompt = [token for token in starts if token is not None][:1]
        has_start = bool(self._prompt)
        for words in examples:
            line = self._encode(f"{self.written(words)}.\n")
            self._prompt += line if len(self._prompt) + len(line) <= min(_PROMPT_SIZE, self._limit / 4) else ()
        if not self._encode("a"):  # Without its files, transformers makes a tokenizer that drops all text.
            raise EspressoError(f"{name} has no tokenizer.", "Save the model's tokenizer in the same folder.")
        if not is_whole or not has_start or not self._scores_trees():
            raise EspressoError(
                f"{name} is not a whole causal LM with a start token and plain attention.",
                "Give a model such as GPT-2, Llama, SmolLM or Qwen.",
            )
        if not exact:
            self._lower_precision()

    def costs(self, sentences: Sequence[Sequence[str]]) -> list[float]:
        """The negative log probability of each sequence of words as a whole sentence."""
        tokens = [(self._prompt[-1], *self._encode(self.written(words))) for words in sentences]
        if (longest := max(map(len, tokens), default=1) - 1) > (room := self._limit - len(self._prompt)):
            raise EspressoError(
                f"a hypothesis has {longest} tokens, and {self.name} has room for {room}.",
                "Cut the recordings into shorter utterances.",
            )
        distinct = sorted(set(tokens))  # Neighbours in this order share the longest prefixes.
        found = (cost for costs in parallel_map(self._costs, _trees(distinct), self._device) for cost in costs)
        by_tokens = dict(zip(distinct, found, strict=True))
        return [by_tokens[each] for each in tokens]

    def written(self, words: Sequence[str]) -> str:
        """The words in the letter case of ordinary text, which is what the model knows."""
        text = join_words(map(self._usual_case, words))
        return text[:1].upper() + text[1:]

    def _choose_case(self, word: str) -> str:
        """A tokenizer gives the commoner spelling fewer tokens, or tokens with lower numbers."""
        if not word.islower() and not word.isupper():
            return word
        spellings = {spelling: self._encode(f" {spelling}") for spelling in (word.lower(), word.capitalize())}
        return min(spellings, key=lambda spelling: (len(spellings[spelling]), spellings[spelling]))

    def _encode(self, text: str) -> Tokens:
        return tuple(self._tokenizer.encode(text, add_special_tokens=False))

    def _costs(self, tree: _Tree) -> list[float]:
        parents, tokens = torch.tensor(list(tree.nodes), device=self._device).T
        logits = self._logits(tree)
        totals = torch.cat([rows.float().logsumexp(1) for rows in logits.split(8)])  # A few rows stay in the cache.
        entering = (totals[parents] - logits[parents, tokens].float()).tolist()
        ending = (totals - logits[:, self._ends].float().logsumexp(1)).tolist()
        return [sum(entering[node] for node in path[1:]) + ending[path[-1]] for path in tree.paths]

    @torch.inference_mode()
    def _read_prompt(self) -> None:
        """Keep the keys and values of the prompt. Its last token is left out: that is the root of every tree."""
        self._cache = None
        if before := self._prompt[:-1]:
            self._cache = self._model(torch.tensor([before], device=self._device), use_cache=True).past_key_values

    def _prompt_cache(self) -> Any:
        """A copy that the model may extend. It then makes new tensors, so the prompt's own can be shared."""
        if self._cache is None:
            return None
        copied = copy(self._cache)
        copied.layers = list(map(copy, copied.layers))
        return copied

    @torch.inference_mode()
    def _logits(self, tree: _Tree) -> Tensor:
        """[nodes, vocabulary]"""
        sees = np.eye(len(tree.nodes), dtype=bool)
        for node, (parent, _) in enumerate(tree.nodes):
            if parent >= 0:
                sees[node] |= sees[parent]
        mask = torch.from_numpy(np.pad(sees, ((0, 0), (len(self._prompt) - 1, 0)), constant_values=True))
        mask, dtype = mask.to(self._device), self._model.dtype
        return self._model(
            input_ids=torch.tensor([[token for _, token in tree.nodes]], device=self._device),
            position_ids=mask.sum(1)[None] - 1,
            attention_mask=torch.where(mask, 0, torch.finfo(dtype).min).to(dtype)[None, None],
            past_key_values=self._prompt_cache(),
            use_cache=False,
        ).logits[0]

    @torch.inference_mode()
    def _scores_trees(self) -> bool:
        """Whether a branch scores as it would alone. It does not in recurrent models, or in those that see ahead."""
        root = self._prompt[-1]
        [tree] = _trees([(root, 5, 6, 7), (root, 8, 9)])
        try:
            self._read_prompt()
            plain = self._model(torch.tensor([[*self._prompt, 8, 9, 10]], device=self._device)).logits[0, -4:-1]
            return torch.allclose(self._logits(tree)[tree.paths[1]], plain, atol=1e-2)
        except (RuntimeError, ValueError, TypeError, IndexError, AttributeError):
            return False

    def _lower_precision(self) -> None:
        # GPT-2's logits lie near -100, where bf16 has steps of 0.5. Centring them leaves the probabilities the same.
        if not getattr(self._model.config, "final_logit_softcapping", None):
            head = self._model.get_output_embeddings()
            head.weight = torch.nn.Parameter(head.weight - head.weight.mean(0))
        if self._device.type == "cpu" and isinstance(ops := plain_ops(self._device, "int8"), NativeOps):
            self._use_kernels(ops)  # The prompt keeps its exact keys and values.
        elif has_bf16(self._device):
            for weight in self._model.parameters():  # The buffers, such as the rotary frequencies, need fp32.
                weight.data = weight.data.bfloat16()
            self._read_prompt()

    def _use_kernels(self, ops: NativeOps) -> None:
        from transformers.pytorch_utils import Conv1D

        for name, layer in list(self._model.named_modules()):
            if type(layer) in (torch.nn.Linear, Conv1D):
                weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
                self._model.set_submodule(name, BackEndLinear(ops, weight, layer.bias))
