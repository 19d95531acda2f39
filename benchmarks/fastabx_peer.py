"""fastabx's side of abx.py, for an interpreter that has fastabx. It prints the two errors and its time as JSON."""

import json
import sys
import time

import numpy as np
import torch
from fastabx import Dataset, Score, Task


def differing_codes(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """fastabx's own distance for codes, "identical", takes only one codebook."""
    return (first[:, None, :, None] != second[None, :, None]).sum(-1).float()


def main(folder: str, frequency: str, distance: str) -> None:
    dataset = Dataset.from_item(
        f"{folder}/abx.item",
        folder,
        frequency,
        feature_maker=lambda file: torch.tensor(np.load(file)),
        extension=".npy",
        progress=False,
    )
    started = time.process_time()
    tasks = (Task(dataset, on="#phone", by=["speaker"]), Task(dataset, on="#phone", across=["speaker"]))
    scores = (Score(task, differing_codes if distance == "hamming" else distance, progress=False) for task in tasks)
    print(json.dumps([*(100 * score.collapse(levels=["speaker"]) for score in scores), time.process_time() - started]))


if __name__ == "__main__":
    main(*sys.argv[1:])
