"""The operations that only quantizers need. Each runs on our C kernels or, on any device, in plain torch.

None of them reads a tensor's values on the host, so a GPU is never waited for.
"""

import ctypes
from collections.abc import Callable, Sequence
from itertools import chain

import torch
from torch import Tensor
from torch.nn import functional

from espresso_ext.compute import kernels
from espresso_ext.compute.device import Shrinking
from espresso_ext.compute.threads import parallel_map
from espresso_ext.compute.torch_ops import TorchOps

Passes = Sequence[tuple[int, Sequence[int]]]
"""For each pass of a search: its beam width, and the order in which it visits the codebooks."""

_CPU_BLOCK_VALUES = 1 << 19
"""A block of this many floats stays in a core's cache."""
_GPU_BLOCK_VALUES = 1 << 26
"""A block of this many floats takes a GPU much longer to compute than to launch."""


def block_rows(device: torch.device, width: int) -> int:
    """The number of rows of `width` values to compute at once."""
    return max(48, (_CPU_BLOCK_VALUES if device.type == "cpu" else _GPU_BLOCK_VALUES) // max(width, 256))


def map_rows(function: Callable[..., Tensor], *tensors: Tensor, width: int) -> Tensor:
    """Apply `function` to blocks of the tensors' rows, and join the results.

    `width` is the number of values that the function holds for each row. On a processor, the blocks go to all cores.
    On a GPU they run in turn on the caller's stream, and are halved if the memory runs out.
    """
    device, rows = tensors[0].device, range(len(tensors[0]))
    size = block_rows(device, width)
    blocks = (rows[start : start + size] for start in range(0, max(len(rows), 1), size))

    def apply(block: range) -> Tensor:
        return function(*(each[block.start : block.stop] for each in tensors))

    if device.type == "cpu":
        return torch.cat(list(parallel_map(apply, blocks, device)))
    shrinking = Shrinking(len)
    return torch.cat(list(chain.from_iterable(shrinking(apply, block) for block in blocks)))


def count_codes(codes: Tensor, size: int) -> Tensor:
    """How often each of `size` codes occurs. Unlike `bincount`, this does not wait for a GPU."""
    return codes.new_zeros(size).scatter_add_(0, codes, codes.new_ones(1).expand_as(codes))


def argmin(scores: Tensor, ops: TorchOps) -> Tensor:
    """The column of each row's lowest score. The first of equal scores wins."""
    library = kernels_of(ops)
    if library is None:
        return scores.argmin(1)
    scores, found = scores.contiguous(), torch.empty(len(scores), dtype=torch.int64)
    library.argmin(*scores.shape, scores.data_ptr(), found.data_ptr())
    return found


def beam_search(unary: Tensor, tables: Tensor, passes: Passes, start: Tensor, ops: TorchOps) -> Tensor:
    """Find a code in each of C codebooks of K codes, so that the sum of their scores is low. Returns [rows, C].

    `unary` [rows, C K] holds each code's own score. `tables` [C, C K + 1, K] holds the scores of pairs:
    tables[c, K b + j, k] is that of code j of codebook b with code k of codebook c. It is 0 where b is c. The last row
    of each table is 0 too, and stands for a codebook that has no code yet. `start` [rows, C] has -1 for those.

    A pass picks each codebook's code again, while the codebooks that it has not reached keep their codes.
    So a pass never raises the sum.
    """
    books, _, size = tables.shape
    library = kernels_of(ops)
    if library is None:
        offsets = size * torch.arange(books, device=start.device)
        table_rows = torch.where(start < 0, books * size, start + offsets)
        for beam, order in passes:
            table_rows = _search_pass(unary.view(-1, books, size), tables, beam, order, table_rows)
        return table_rows - offsets
    beams, orders = (torch.tensor(each) for each in zip(*passes, strict=True))
    codes = start.clone(memory_format=torch.contiguous_format)
    plan = len(passes), beams.data_ptr(), orders.data_ptr()
    library.search(len(codes), books, size, unary.data_ptr(), tables.data_ptr(), *plan, codes.data_ptr())
    return codes


def _search_pass(unary: Tensor, tables: Tensor, beam: int, order: Sequence[int], table_rows: Tensor) -> Tensor:
    """One pass of `beam_search` in torch. A code is held as its row in the tables."""
    count, books, size = unary.shape
    old = torch.stack([table_rows[:, book] for book in order], 1)
    paths, costs = old.new_empty(count, 1, 0), unary.new_zeros(count, 1)  # [rows, paths, visited] and [rows, paths]
    for step, book in enumerate(order):
        # Paths differ only in the codebooks visited so far, so the other codebooks' scores are added up once.
        shared = (unary[:, book] + _sum_rows(tables[book], old[:, step + 1 :]))[:, None]
        scores = _sum_rows(tables[book], paths)
        old_row = old[:, step, None, None]
        old_code = old_row % size
        old_score = _columns(scores, old_code) + _columns(shared, old_code)
        scores += costs[..., None] - old_score.masked_fill(old_row == books * size, 0)

        # The best extensions lie among the codes whose best path is best. Two small top-ks cost less than a large one.
        width = 1 if step == books - 1 else beam
        codes = (scores.amin(1, keepdim=True) + shared).topk(min(width, size), largest=False, sorted=False).indices
        shortlist = (_columns(scores, codes) + _columns(shared, codes)).flatten(1)
        costs, best = shortlist.topk(min(width, shortlist.shape[1]), largest=False, sorted=False)
        parents, picked = best // codes.shape[2], codes[:, 0].gather(1, best % codes.shape[2])
        earlier = paths.gather(1, parents[..., None].expand(-1, -1, step))
        paths = torch.cat([earlier, (book * size + picked)[..., None]], 2)
    return torch.stack([paths[:, 0, order.index(book)] for book in range(books)], 1)


def _columns(scores: Tensor, codes: Tensor) -> Tensor:
    """The [rows, paths, K] scores of [rows, 1, n] codes."""
    return scores.gather(2, codes.expand(-1, scores.shape[1], -1))


def _sum_rows(table: Tensor, rows: Tensor) -> Tensor:
    """The sum of the table's rows that the last axis of `rows` names."""
    if rows.numel() == 0:
        return table.new_zeros(*rows.shape[:-1], table.shape[1])
    return functional.embedding_bag(rows.flatten(0, -2), table, mode="sum").unflatten(0, rows.shape[:-1])


def kernels_of(ops: TorchOps) -> ctypes.CDLL | None:
    """Our C kernels, if this back end uses them."""
    return kernels.load("fp32", kernels.target_cpu()) if ops.name == "native" else None
