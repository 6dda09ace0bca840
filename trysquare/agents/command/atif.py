"""ATIF, the Agent Trajectory Interchange Format, to and from a `Transcript`.

ATIF does not say what a tool does, or how a call ended. An export keeps that in each call's `extra`, and for any other
trajectory it is told from the tool's name. Validators load this, so it needs the standard library only.
"""

import json
import re
import shlex
from dataclasses import replace
from typing import Any

from trysquare.agents.codex import session as codex
from trysquare.agents.transcript import Message, ToolUse, Transcript
from trysquare.text import one_line, text_of

VERSION = "ATIF-v1.7"
OURS = "trysquare"
"""The key of what is trysquare's own in an `extra`."""

Json = dict[str, Any]
_NULL = type(None)
_OF_A_CALL: dict[str, tuple[type, ...]] = {
    "shell": (str, _NULL),
    "reads": (list,),
    "writes": (list, _NULL),
    "skill": (str, _NULL),
    "folder": (str,),
    "started": (bool, _NULL),
    "failed": (bool,),
    "has_status": (bool,),
    "hides_calls": (bool,),
    "is_understood": (bool,),
}
_OF_A_SESSION: dict[str, tuple[type, ...]] = {
    "cwd": (str,),
    "lists_tools": (bool,),
    "missing": (str,),
    "reported_skills": (list, _NULL),
}
_STEP_KEYS = {
    *("step_id", "timestamp", "source", "model_name", "reasoning_effort", "message", "reasoning_content"),
    *("tool_calls", "observation", "metrics", "is_copied_context", "llm_call_count", "extra"),
}
_IN_WORDS = {str: "a string", int: "a number", list: "a list", dict: "an object", bool: "true or false"}
_ROLES = {"user": "user", "agent": "assistant", "system": "raw"}

# Tools by their names, in lower case and with letters only.
_SHELLS = {
    *("bash", "sh", "shell", "terminal", "exec", "bashcommand", "shellcommand", "execcommand", "executebash"),
    *("executecommand", "runcommand", "runshellcommand", "runterminalcmd"),
}
_READERS = {"read", "readfile", "view", "viewfile"}
_WRITERS = {"write", "writefile", "createfile", "edit", "editfile", "multiedit", "replace", "strreplace"}
_EDITORS = {"strreplaceeditor", "strreplacebasededittool", "fileeditor"}
_PASSIVE = {
    *("grep", "glob", "find", "ls", "listdir", "listdirectory", "listfiles", "websearch", "webfetch"),
    *("think", "todowrite", "todoread", "updateplan", "finish", "submit", "marktaskcomplete"),
}
_COMPLAINT = re.compile(
    r"\W*(?:\w*error|failed|cannot|no such|refused|rejected|blocked|not allowed)"
    r"|.{0,80}\b(?:denied|not found|does not exist|no such file)",
    re.IGNORECASE,
)


class NotAtif(ValueError):
    """Its message says where the trajectory departs from the format."""


def to_atif(transcript: Transcript, agent: Json) -> Json:
    """Makes a trajectory, without metrics. A session does not tell which calls came together, so a step has one."""
    steps: list[Json] = []
    previous = ""
    for index, event in enumerate(transcript.events):
        kind = "call" if isinstance(event, ToolUse) else event.role
        if (previous, kind) not in (("thinking", "assistant"), ("thinking", "call"), ("assistant", "call")):
            source = {"user": "user", "raw": "system"}.get(kind, "agent")
            steps.append({"step_id": len(steps) + 1, "source": source, "message": ""})
        if index in transcript.prompt_starts:
            steps[-1]["extra"] = {OURS: {"turn": transcript.prompt_starts.index(index) + 1}}
        if isinstance(event, ToolUse):
            steps[-1] |= _exported_call(event, f"call-{len(steps)}")
        else:
            steps[-1]["reasoning_content" if kind == "thinking" else "message"] = event.text
        previous = kind
    facts = {name: getattr(transcript, name) for name in _OF_A_SESSION}
    return {"schema_version": VERSION, "agent": agent, "steps": steps, "extra": {OURS: facts}}


def _exported_call(use: ToolUse, call_id: str) -> Json:
    facts = {name: getattr(use, name) for name in _OF_A_CALL}
    call = {"tool_call_id": call_id, "function_name": use.name, "arguments": use.arguments}
    step: Json = {"tool_calls": [call | {"extra": {OURS: facts}}]}
    if use.result or use.started is not None:
        step["observation"] = {"results": [{"source_call_id": call_id, "content": use.result}]}
    return step


def up_to_turn(trajectory: Json, turn: int) -> Json:
    """An export of several user turns, as it stood at the end of one. Any other trajectory stays whole."""
    for index, step in enumerate(trajectory["steps"]):
        if index and _facts(step, {"turn": (int,)}).get("turn", 0) > turn:
            return trajectory | {"steps": trajectory["steps"][:index]}
    return trajectory


def from_atif(trajectory: object, earlier: Json | None = None) -> Transcript:
    """Reads what was said and done, or raises `NotAtif`. It reads no usage.

    Steps that repeat an `earlier` trajectory of the same run are left out.
    """
    if not isinstance(trajectory, dict):
        raise NotAtif("it is not a JSON object")
    if not str(trajectory.get("schema_version")).startswith("ATIF-v1."):
        raise NotAtif(f'it has no "schema_version" such as "{VERSION}"')
    _field(trajectory, "agent", dict)
    steps = _objects(trajectory, "steps")
    if not steps:
        raise NotAtif('it has no "steps"')
    subagents = {}
    for subagent in _objects(trajectory, "subagent_trajectories"):
        subagents[_field(subagent, "trajectory_id", str)] = subagent

    transcript, repeated = Transcript(), _repeated_steps(steps, earlier)
    for number, step in enumerate(steps, 1):
        is_new = number > repeated and not (earlier and step.get("is_copied_context"))
        try:
            _read_step(step, subagents, transcript if is_new else Transcript())
        except NotAtif as error:
            raise NotAtif(f"in step {number}, {error}") from None
    for subagent in subagents.values():
        transcript.events += _calls_of_a_subagent(from_atif(subagent))
        transcript.missing = "its trajectory does not tell when a subagent worked"
    if trajectory.get("continued_trajectory_ref"):
        transcript.missing = "its trajectory goes on in another file, which is not read"
    if not any(step["source"] == "agent" for step in steps[repeated:]):
        transcript.missing = "its trajectory has no new step of the agent"
    facts = _facts(trajectory, _OF_A_SESSION)
    facts["missing"] = facts.get("missing") or transcript.missing
    return replace(transcript, **facts)


def _repeated_steps(steps: list[Json], earlier: Json | None) -> int:
    """The number of an earlier trajectory's steps, if these start with them all, and otherwise zero."""
    if not earlier or len(steps) < len(earlier["steps"]):
        return 0
    for step, before in zip(steps, earlier["steps"], strict=False):
        for key in ("source", "message", "tool_calls"):
            if step.get(key) != before.get(key):
                return 0
    return len(earlier["steps"])


def _read_step(step: Json, subagents: dict[str, Json], transcript: Transcript) -> None:
    """Adds a step's events, and takes out of `subagents` those that it started."""
    if unknown := step.keys() - _STEP_KEYS:  # It may hold the calls, which would then pass for none.
        raise NotAtif(f"{json.dumps(one_line(min(unknown), 60))} is not a key of a step")
    source = _field(step, "source", str)
    if source not in _ROLES:
        raise NotAtif('"source" must be "system", "user" or "agent"')
    if reasoning := _field(step, "reasoning_content", str, _NULL):
        transcript.events.append(Message("thinking", reasoning))
    _field(step, "message", str, list)
    if message := _text(step, "message"):
        transcript.events.append(Message(_ROLES[source], message))

    calls = _objects(step, "tool_calls")
    ids = [_field(call, "tool_call_id", str) for call in calls]
    results: dict[str | None, list[Json]] = {}
    for result in _objects(_field(step, "observation", dict, _NULL) or {}, "results"):
        call_id = _field(result, "source_call_id", str, _NULL)
        if call_id is not None and call_id not in ids:
            raise NotAtif('a "source_call_id" names no call of that step')
        results.setdefault(ids[0] if len(ids) == 1 else call_id, []).append(result)

    for call, call_id in zip(calls, ids, strict=True):
        own = results.get(call_id, [])
        use = _answered(_tool_use(call), own)
        if any(result.get("subagent_trajectory_ref") for result in own) and not use.is_understood:
            use.writes, use.is_understood = (), True
        transcript.events.append(_as_declared(use, call))
        _read_subagents(own, subagents, transcript)
    for result in results.get(None, []):
        if text := _text(result, "content"):
            transcript.events.append(Message("raw", text))
        if source == "agent" and not calls and not result.get("subagent_trajectory_ref"):
            transcript.missing = 'its trajectory has an action that is not among the "tool_calls"'
    _read_subagents(results.get(None, []), subagents, transcript)


def _read_subagents(results: list[Json], subagents: dict[str, Json], transcript: Transcript) -> None:
    """A subagent's calls count as the run's, and its words do not."""
    for result in results:
        for reference in _objects(result, "subagent_trajectory_ref"):
            subagent = subagents.pop(_field(reference, "trajectory_id", str, _NULL), None)
            if subagent is None:
                transcript.missing = 'a subagent is not among the "subagent_trajectories" of its trajectory'
                continue
            own = from_atif(subagent, earlier={"steps": []})  # It may hold copies of its parent's steps.
            transcript.events += _calls_of_a_subagent(own)
            transcript.missing = transcript.missing or own.missing


def _calls_of_a_subagent(own: Transcript) -> list[ToolUse]:
    return [replace(use, by_subagent=True) for use in own.tool_uses]


def _tool_use(call: Json) -> ToolUse:
    """What a call does, if both its tool and its arguments have names that agents commonly use."""
    name, arguments = _field(call, "function_name", str), _field(call, "arguments", dict)
    tool = re.sub("[^a-z]", "", name.lower())
    line = _argument(arguments, "command", "cmd", "keystrokes")
    path = _argument(arguments, "path", "file_path", "filePath", "absolute_path", "target_file", "file")
    if tool in _SHELLS and line is not None:
        return ToolUse(name, arguments, shell=line, folder=_argument(arguments, "workdir", "cwd") or "")
    if path and (tool in _READERS or (tool in _EDITORS and line == "view")):
        return ToolUse(name, arguments, writes=(), reads=(path,))
    if path and (tool in _WRITERS or tool in _EDITORS):
        return ToolUse(name, arguments, writes=(path,))
    if tool == "applypatch":
        patch = codex.tool_use("apply_patch", {"input": _argument(arguments, "input", "patch")})
        return ToolUse(name, arguments, writes=patch.writes or None)
    if tool == "skill" and (skill := _argument(arguments, "skill", "name")):
        return ToolUse(name, arguments, writes=(), skill=skill)
    if tool in _PASSIVE:
        return ToolUse(name, arguments, writes=())
    return ToolUse(name, arguments, is_understood=False)


def _argument(arguments: Json, *names: str) -> str | None:
    for name in names:
        value = arguments.get(name)
        if isinstance(value, str):
            return value
        if isinstance(value, list):
            return shlex.join(map(str, value))
    return None


def _answered(use: ToolUse, results: list[Json]) -> ToolUse:
    """Adds how a call ended. With no status, one whose result opens on a complaint may have been refused."""
    use.result = "\n".join(_text(result, "content") for result in results)
    use.started, use.has_status = None, False
    if not results:
        return use
    extra = _field(results[-1], "extra", dict, _NULL) or {}
    exit_code, is_error = extra.get("exit_code"), extra.get("is_error")
    if isinstance(exit_code, int):
        use.started, use.has_status, use.failed = True, True, exit_code != 0
    elif is_error is True:
        use.failed = True
    elif is_error is False or not _COMPLAINT.match(use.result):
        use.started = True
    return use


def _as_declared(use: ToolUse, call: Json) -> ToolUse:
    facts = _facts(call, _OF_A_CALL)
    if facts.keys() & {"shell", "reads", "writes", "skill"}:
        facts.setdefault("is_understood", True)
    for name in ("reads", "writes"):
        if facts.get(name) is not None:
            facts[name] = tuple(facts[name])
    return replace(use, **facts)


def _facts(holder: Json, kinds: dict[str, tuple[type, ...]]) -> Json:
    """What a trajectory or a call states in trysquare's part of its `extra`."""
    stated = _field(_field(holder, "extra", dict, _NULL) or {}, OURS, dict, _NULL) or {}
    facts = {}
    for name in kinds.keys() & stated.keys():
        value = facts[name] = _field(stated, name, *kinds[name])
        if isinstance(value, list) and not all(isinstance(item, str) for item in value):
            raise NotAtif(f'"{name}" must be a list of strings')
    return facts


def _field(holder: Json, key: str, *kinds: type) -> Any:
    value = holder.get(key)
    if not isinstance(value, kinds):
        raise NotAtif(f'"{key}" must be {_IN_WORDS[kinds[0]]}')
    return value


def _objects(holder: Json, key: str) -> list[Json]:
    items = _field(holder, key, list, _NULL) or []
    if not all(isinstance(item, dict) for item in items):
        raise NotAtif(f'"{key}" must be a list of objects')
    return items


def _text(holder: Json, key: str) -> str:
    """The text of a string or of a list of parts, without its images and sounds."""
    content = _field(holder, key, str, list, _NULL)
    return content if isinstance(content, str) else text_of(_objects(holder, key))
