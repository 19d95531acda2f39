"""Cutting a corpus into parts of about equal size."""

import math
from collections.abc import Mapping


def split(sizes: Mapping[str, float], count: int) -> list[list[str]]:
    """Cut the utterances, in order, into at most `count` parts of about equal size. No part is empty."""
    total, before = sum(sizes.values()) or 1, 0.0
    parts: dict[int, list[str]] = {}
    for utterance, size in sizes.items():
        parts.setdefault(min(int((before + size / 2) / total * count), count - 1), []).append(utterance)
        before += size
    return list(parts.values())


def plan_shards(seconds: Mapping[str, float]) -> list[list[str]]:
    """Shards of 30 s to an hour. They do not depend on the number of jobs, so a run can resume with another --nj."""
    total = sum(seconds.values())
    return split(seconds, max(1, min(int(total / 30), 48), math.ceil(total / 3600)))
