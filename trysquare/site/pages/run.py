"""A page for each run."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trysquare.agents.sessions import read_session
from trysquare.agents.transcript import Message, ToolUse, Transcript
from trysquare.archive import layout
from trysquare.archive.records import Configuration, Row
from trysquare.errors import Refusal
from trysquare.render.notices import varying_pieces
from trysquare.scenario.arm import PROMPT
from trysquare.site.output import Output
from trysquare.site.pages.matrix import menu
from trysquare.site.pages.templating import Page, render, run_page
from trysquare.site.views.attempts import AttemptView
from trysquare.site.views.diffs import read_patch
from trysquare.site.views.excerpts import Excerpt, cut, excerpt, is_archived
from trysquare.site.views.matrix import DAMAGE, View, without_paths
from trysquare.text import slug

_FILES = {"prompt": layout.PROMPT, "response": layout.RESPONSE, "diff": layout.PATCH}


@dataclass
class RunView:
    """What the archive holds of a run, as far as the site may show it."""

    row: Row
    configuration: Configuration | None = None
    attempts: list[AttemptView] = field(default_factory=list)
    damage: str = ""
    judges: list[AttemptView] = field(default_factory=list)


def read_run(view: View, row: Row) -> RunView:
    matrix = view.matrix
    if view.blind:
        return RunView(row)
    try:
        ran, damage = matrix.configuration(row.id), ""
    except DAMAGE as error:
        ran, damage = Configuration(), without_paths(error, matrix.path)
    tries = {each.session: each for each in ran.tries}
    order = {name: number for number, name in enumerate(tries)}
    sessions = sorted(view.sessions[row.id], key=lambda path: order.get(path.name, -1))
    attempts = [
        AttemptView(row, number, path, tries.get(path.name), total=len(sessions))
        for number, path in enumerate(sessions, 1)
    ]
    judged = filter(
        is_archived, sorted((matrix.run_path(row.id) / layout.VALIDATION).glob("*/session.jsonl"))
    )
    judges = [
        AttemptView(row, number, path, None, judge=path.parent.name) for number, path in enumerate(judged, 1)
    ]
    return RunView(row, ran if ran.model_fields_set else None, attempts, damage, judges)


def page_of(
    view: View, runs: Sequence[RunView], index: int, unrendered: Mapping[Path, str], output: Output
) -> Page:
    """`unrendered` says why, for each session that has no page."""
    run = runs[index]
    row, folder = run.row, view.matrix.run_path(view.id_of(run.row))
    pieces: dict[str, Excerpt | None] = {}
    for piece in _shown_pieces(view):
        copy = f"{row.id}.patch" if piece == "diff" else f"{row.id}-{piece}.txt"
        pieces[piece] = excerpt(folder / _FILES[piece], output, copy, always=piece == "diff")
    transcript, unreadable = transcript_of(run.attempts[-1].session) if run.attempts else (None, "")
    if transcript:  # Format 0 kept these in the session alone.
        asked = (each.text for each in transcript.events if isinstance(each, Message) and each.role == "user")
        for piece, text in (("prompt", next(asked, "")), ("response", transcript.response)):
            pieces[piece] = pieces[piece] or Excerpt(cut(text), len(text), False, None)
    answers = [] if view.blind else sorted((folder / layout.VALIDATION).glob("*.*"))
    body = render(
        "run.html",
        view=view,
        run=run,
        row=row,
        pieces=pieces,
        patch=read_patch(folder / layout.PATCH) if "diff" in pieces else None,
        transcript=transcript,
        unreadable=unreadable,
        unrendered=unrendered,
        answers={p.name: e for p in answers if (e := excerpt(p, output, f"{row.id}-{slug(p.name)}.txt"))},
        configuration=_settings(run.configuration),
        previous=runs[index - 1].row if index else None,
        next=runs[index + 1].row if index + 1 < len(runs) else None,
        describe=describe,
    )
    return Page(run_page(row.id), f"Run {row.id}", body, menu(view))


def transcript_of(session: Path) -> tuple[Transcript | None, str]:
    """An agent can leave a session that nothing reads. That is a fact of its run, not damage."""
    try:
        return read_session(session), ""
    except Refusal as error:
        return None, str(error)


def describe(use: ToolUse) -> tuple[str, str]:
    """A call in a line, and its arguments in full."""
    first = next((value for value in use.arguments.values() if isinstance(value, str)), "")
    values = (
        (k, v if isinstance(v, str) else json.dumps(v, ensure_ascii=False)) for k, v in use.arguments.items()
    )
    return use.shell or ", ".join(use.writes or ()) or first, "\n".join(f"{k}: {v}" for k, v in values)


def _shown_pieces(view: View) -> list[str]:
    """While a form is pending: what the form itself shows, less a prompt that would give the cell away."""
    if not view.blind:
        return list(_FILES)
    design = view.matrix.design
    forms = [each for each in (design.validators if design else ()) if each.mode == "form"]
    pieces = [piece for piece in _FILES if any(piece in form.pieces for form in forms)]
    prompts = [(arm.task, arm.parts.get(PROMPT, "")) for arm in view.matrix.arms.values()]
    telling = varying_pieces(pieces, prompts) if prompts else ["prompt"]
    return [piece for piece in pieces if piece not in telling]


def _settings(ran: Configuration | None) -> dict[str, object]:
    values = ran.model_dump(exclude={"tries", "not_secret", "places"}) if ran else {}
    return {
        name: ", ".join(value)
        if isinstance(value, list) and all(isinstance(v, str) for v in value)
        else value
        for name, value in values.items()
        if value
    }
