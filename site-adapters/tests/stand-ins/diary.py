"""The stand-ins' reservations. They count cores, and keep out only each other."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cluster

Diary = dict[str, dict[str, Any]]


def read() -> Diary:
    """For whoever holds the cluster's lock."""
    path = cluster.state_path("stand-in.reservations")
    if not os.path.exists(path):
        return {}
    with open(path) as file:
        return dict(json.load(file))


@contextmanager
def opened() -> Iterator[Diary]:
    with cluster.opened():
        diary = read()
        yield diary
        cluster.save("stand-in.reservations", json.dumps(diary).encode())


def moment(text: str, form: str) -> float:
    return time.mktime(time.strptime(text, form))


def book(form: str, name: str, cores: int, start: float, end: float) -> str | None:
    """Returns the id, which is `form` with a number in it, unless there is no room."""
    with opened() as diary:
        taken = sum(it["cores"] for it in diary.values() if it["start"] < end and start < it["end"])
        if taken + cores > len(cluster.NODES) * cluster.CORES:
            return None
        number = max((it["number"] for it in diary.values()), default=0) + 1
        entry = {"number": number, "name": name, "cores": cores, "start": start, "end": end}
        diary[form.format(number)] = entry
    return form.format(number)


def delete(identifier: str, complaint: str, status: int) -> int:
    with opened() as diary:
        return 0 if diary.pop(identifier, None) else cluster.fail(complaint, status)


def standing() -> Diary:
    with cluster.opened():
        return read()


def is_open(identifier: str) -> bool:
    entry = read().get(identifier)
    return entry is not None and entry["start"] <= time.time() < entry["end"]
