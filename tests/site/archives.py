"""Made-up archives of any size and shape, written without running an agent."""

import json
import random
import shutil
from pathlib import Path

from trysquare.archive import layout
from trysquare.text import slug

PATCH = """\
diff --git a/app.py b/app.py
index 1111111..2222222 100644
--- a/app.py
+++ b/app.py
@@ -1,2 +1,2 @@
 import os
-a = 1
+a = 2
"""


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str | bytes) else json.dumps(content)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())


def edit(path, change):
    """Changes a JSON file in place."""
    value = json.loads(path.read_bytes())
    change(value)
    put(path, value)


def pi_session(run, text, commands=None):
    usage = {"input": 100, "output": 10, "cacheRead": 0, "cacheWrite": 0, "cost": {"total": 0}}
    reply = {"role": "assistant", "provider": "acme", "model": "m-1", "usage": usage}
    said = [{"type": "text", "text": text}]
    messages = [{"role": "user", "content": [{"type": "text", "text": "Do it."}]}]
    for number, command in enumerate([f"echo {text}"] if commands is None else commands, 1):
        call = {"type": "toolCall", "id": f"c{number}", "name": "bash", "arguments": {"command": command}}
        result = {"role": "toolResult", "toolCallId": call["id"], "toolName": "bash", "isError": False}
        messages += [reply | {"content": [call], "stopReason": "toolUse"}, result | {"content": said}]
    messages.append(reply | {"content": said, "stopReason": "stop"})
    when = {"timestamp": "2026-01-01T00:00:00.000Z"}
    records = [{"type": "session", "version": 3, "id": run, "cwd": "/tree"} | when] + [
        {"type": "message", "id": f"m{n}", "parentId": f"m{n - 1}" if n else None, "message": message} | when
        for n, message in enumerate(messages)
    ]
    return "".join(json.dumps(record) + "\n" for record in records)


def command_session(run, text):
    records = [
        {"type": "command", "prompt": "Do it."},
        {"type": "output", "text": f"printed by {run}: {text}"},
        {"type": "report", "report": {"usage": {"input": 100, "output": 10, "turns": 1}, "response": text}},
    ]
    return "".join(json.dumps(record) + "\n" for record in records)


def make_matrix(
    archive,
    scenario="s",
    cells=("base", "rule", "same"),
    repetitions=4,
    tasks=(None,),
    metrics=("ruled", "delivered"),
    session=command_session,
    text="Done.",
    provider="acme",
    form=(),
):
    """The first metric is the criterion: true in the second cell and no other. `form` is left unanswered."""
    path = Path(archive, f"{scenario}_v1_{provider}_m-1_n{repetitions}")
    draw, rows = random.Random(1), []
    for repetition, task, cell in ((r, t, c) for r in range(repetitions) for t in tasks for c in cells):
        values = {name: name == "delivered" or draw.random() < 0.7 for name in metrics}
        usage = {"input": draw.randrange(9_000, 30_000), "output": draw.randrange(200, 900), "turns": 5}
        row = {"id": layout.run_id(scenario, cell, task, repetition), "cell": cell, "task": task}
        row |= {"repetition": repetition, "usage": usage, "duration": draw.randrange(20, 90)}
        row |= {"metrics": values | {metrics[0]: cell in cells[1:2]}, "reasons": {metrics[0]: text}}
        rows.append(row | {"state": "valid", "ended": "finished", "model_id": "m-1"})
        _run_files(path / "runs" / slug(cell) / row["id"], row, session, text)
    validators = [{"name": "script", "mode": "script", "metrics": metrics}]
    if form:
        validators.append({"name": "form", "mode": "form", "metrics": form, "pieces": ["response", "diff"]})
    design = {"title": f"Does {scenario} matter?", "validators": validators, "criterion": metrics[0]}
    around(path, rows, design | {"reference": cells[0]}, provider)
    put(path / layout.HYPOTHESIS, "A **rule** changes what the agent does.\n")
    for cell, task in ((cell, task) for cell in cells for task in tasks):
        files = {"prompt.md": "Do it.\n"} | ({} if cell == cells[0] else {"context.md": f"Follow {cell}.\n"})
        settings = {"repo": "app", "etalon": "v1", "commit": "c0ffee" * 6, "thinking": "off"}
        record = {"cell": cell, "task": task, "settings": settings | {"provider": provider, "model": "m-1"}}
        for name, content in (files | {"arm.json": record | {"parts": {}, "files": [*files]}}).items():
            put(path / layout.arm_folder(cell, task) / name, content)
    return path


def around(path, rows, design, provider="acme"):
    """Writes the measures, with a ledger and a design that suit them."""
    entries = {
        row["id"]: {key: row.get(key) for key in ("cell", "task", "repetition", "state")} for row in rows
    }
    ledger = {"format": 1, "scenario": path.name.partition("_")[0], "etalon": "v1", "layout": "by-cell"}
    ledger |= {"provider": provider, "model": "m-1", "isolation": "none", "runs": entries}
    put(path / layout.LEDGER, ledger | {"repetitions": 1 + max(row["repetition"] for row in rows)})
    put(path / layout.MEASURES, rows)
    cells = dict.fromkeys((row["cell"] for row in rows), "")
    put(path / layout.DESIGN, {"cells": cells, "draws": 1000, "seed": 1} | design)


def rows_of(path):
    return json.loads((path / layout.MEASURES).read_bytes())


def rewrite_sessions(path, commands_of):
    """Each run becomes one of pi's that ran these shell commands. None leaves a run as it is."""
    for row in rows_of(path):
        if (commands := commands_of(row)) is not None:
            put(
                next(path.glob(f"runs/*/{row['id']}/session/1.jsonl")),
                pi_session(row["id"], "Done.", commands),
            )


def score(path, metric, value_of):
    edit(
        path / layout.MEASURES, lambda rows: [row["metrics"].update({metric: value_of(row)}) for row in rows]
    )


def started_on(path, day):
    """Names each session by its start, as a launch does."""
    name = f"{day}T09-00-00-000000Z_0.jsonl"
    for session in list(path.glob("runs/*/*/session/1.jsonl")):
        session.rename(session.with_name(name))
        edit(session.parents[1] / layout.CONFIGURATION, lambda ran: ran["tries"][0].update(session=name))
    return path


def set_aside(path, run):
    """As a relaunch does: the run loses its row and its folder."""
    edit(path / layout.LEDGER, lambda ledger: ledger["runs"][run].update(state="missing"))
    put(path / layout.MEASURES, [row for row in rows_of(path) if row["id"] != run])
    shutil.rmtree(next(path.glob(f"runs/*/{run}")))


def cut_short(path, cause="429: slow down"):
    """The last run was never launched, and the one before it produced nothing. Gives that one's id."""
    set_aside(path, rows_of(path)[-1]["id"])
    rows = rows_of(path)
    next(path.glob(f"runs/*/{rows[-1]['id']}/{layout.PATCH}")).unlink()
    rows[-1] |= {"state": "empty", "ended": "provider_error", "detail": cause, "metrics": {}}
    put(path / layout.MEASURES, rows)
    return rows[-1]["id"]


def real_matrix(archive, shared):
    """Real measures, whose ledger and run folders were not kept."""
    rows, expected = (
        json.loads((shared / "real-2x3" / f"{n}.json").read_bytes()) for n in ("measures", "expected")
    )
    design = {key: expected[key] for key in ("reference", "criterion", "validity", "draws", "seed")}
    validators = [{"name": "script", "mode": "script", "metrics": [*rows[0]["metrics"]]}]
    around(path := Path(archive, "real_v1_acme_m-1_n10"), rows, design | {"validators": validators})
    return path, expected


def _run_files(folder, row, session, text):
    tries = [{"session": "1.jsonl", "ended": "finished", "usage": row["usage"], "duration": row["duration"]}]
    files = {
        layout.CONFIGURATION: {"cell": row["cell"], "provider": "acme", "model": "m-1", "tries": tries},
        layout.PATCH: PATCH + "".join(f"+# {line}\n" for line in text.split("\n")),
        layout.PROMPT: "Do it.\n",
        layout.RESPONSE: text,
        "session/1.jsonl": session(row["id"], text),
        "validation/script.json": {"metrics": row["metrics"]},
    }
    for name, content in files.items():
        put(folder / name, content)
