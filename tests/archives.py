"""Matrices made straight from rows, for tests of the arithmetic and the tables."""

import json

from tests.lab import write
from trysquare.archive.matrix import Matrix


def row(cell, repetition, task=None, **metrics):
    usage = {"input": 100, "output": 10, "turns": 1}
    name = f"r{abs(hash((cell, task, repetition))):x}"
    return dict(
        id=name, cell=cell, task=task, repetition=repetition, usage=usage, metrics=metrics, state="valid"
    )


def rows_of(values, metric="ok"):
    return [row(cell, n, **{metric: value}) for cell, each in values.items() for n, value in enumerate(each)]


def matrix_of(folder, rows, criterion="ok", **design):
    runs = {r["id"]: {key: r.get(key) for key in ("cell", "task", "repetition", "state")} for r in rows}
    size = 1 + max(r["repetition"] for r in rows)
    ledger = dict(format=1, scenario="s", etalon="v1", provider="p", model="m", repetitions=size, runs=runs)
    design = {
        "cells": {r["cell"]: "" for r in rows},
        "validators": [{"name": "script", "mode": "script", "metrics": list(rows[0]["metrics"])}],
        "criterion": criterion,
        "reference": rows[0]["cell"],
        "draws": 10_000,
        "seed": 20260729,
    } | design
    files = {"state.json": ledger, "measures.json": rows, "inputs/design.json": design}
    write(folder, {name: json.dumps(value) for name, value in files.items()})
    return Matrix.open(folder)
