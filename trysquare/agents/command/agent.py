"""An executable that gets the prompt on standard input, and reports its usage on its last line."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from trysquare import limits
from trysquare.agents.command.atif import Json, NotAtif, from_atif, up_to_turn
from trysquare.agents.command.session import FORMAT
from trysquare.agents.config_files import ConfigFiles
from trysquare.agents.protocol import Call, Exporter, Invocation, Program, Start, Wording
from trysquare.agents.session_files import (
    END_OF_TURN,
    end_of_turn,
    json_line,
    last_lines,
    open_inside,
    write_anew,
)
from trysquare.agents.transcript import Message
from trysquare.errors import Refusal
from trysquare.process.supervisor import Finished
from trysquare.providers.proxy.policy import Route, Uplink
from trysquare.scenario.arm import COMMAND, CONTEXT, PROMPT, SKILLS, SYSTEM, Arm, Blob
from trysquare.text import one_line

_KEPT_OUTPUT = limits.MIB


class Command:
    default_version = ""
    steering: tuple[str, ...] = ()
    context_files: tuple[str, ...] = ("AGENTS.md",)
    config_files = ConfigFiles(patterns=("AGENTS.md",), context=("/AGENTS.md",))
    wording = Wording()
    session_format = FORMAT
    exporter: Exporter | None = None

    def check_arm(self, arm: Arm) -> None:
        if arm.settings.extensions or arm.settings.subagents:
            raise Refusal(
                "a command takes no extension and no subagents. Remove it from this cell's `harness`."
            )

    def injects(self, arm: Arm) -> dict[str, Blob | None]:
        files: dict[str, Blob | None] = {}
        if CONTEXT in arm.files:
            files["AGENTS.md"] = arm.files[CONTEXT]
        for name, blob in arm.under(SKILLS).items():
            files[f".agents/{SKILLS}{name}"] = blob
        return files

    def locate(self, version: str | None) -> Program:
        """Its content is in the cell's digest, which is a stricter pin than any version."""
        if version:
            raise Refusal("agent.version: a command has no version to install. Remove the key.")
        return Program("")

    def probe(self, call: Call, start: Start) -> None:
        """There is nothing to ask it, but its key must be there."""
        _provider(call)

    def invoke(self, call: Call) -> Invocation:
        arm = call.arm
        endpoint, env, routes = _provider(call)
        # In the tree, the cell's skills lie among the repository's own.
        for name, blob in arm.under(SKILLS).items():
            blob.write(call.scratch / SKILLS / name)
        _write_settings(call, endpoint, arm.settings.max_turns)
        argv = call.program.argv or arm.files[COMMAND].install(call.scratch / COMMAND, call.python)
        argv = [*argv, str(call.scratch / "settings.json")]
        return Invocation(argv, arm.files[PROMPT].data, env, routes=routes, proxy_waits=True)

    def resume(self, call: Call, first: Sequence[str], turns_left: int | None) -> list[str]:
        """Only its settings change. It keeps the conversation itself, beside them."""
        endpoint, _, _ = _provider(call)
        _write_settings(call, endpoint, turns_left)
        return list(first)

    def session(self, call: Call, finished: Finished) -> Path:
        """Makes up a session from the prompt, the end of what the command printed, its trajectory and its report.

        Those of a follow-up are added to the session of the turns before it.
        """
        # Between two turns, it is given a copy that lies elsewhere.
        folder = call.scratch if finished.stdout.is_relative_to(call.scratch) else finished.stdout.parent
        with open_inside(folder, finished.stdout) as log:
            start = log.seek(max(0, log.seek(0, os.SEEK_END) - limits.LINE))
            printed = log.read(limits.LINE).rstrip()
        if start and b"\n" not in printed:
            raise Refusal(limits.exceeded("the last line of the agent's output", limits.LINE))
        before, report, after = _split_at_report(_of_this_turn(call, printed))
        records: list[object] = [{"type": "command", "prompt": call.prompt.decode()}]
        records += _output(before)
        if report is not None:
            if report.get("trajectory") is not None:
                records.append(_trajectory(call, report["trajectory"], finished.timed_out))
            reported: Json = {"type": "report", "report": report}
            # One that was stopped, or that crashed, had no say in its last line.
            if after and finished.status == 0 and not finished.timed_out:
                reported["stale"] = True
            if models := _models_reported(before):
                reported["earlier_models"] = models
            records.append(reported)
        records += _output(after.removeprefix(b"\n"))
        path = call.scratch / "session.jsonl"
        write_anew(path, call.session_so_far + b"".join(json_line(record) for record in records))
        return path

    def last_event(self, call: Call) -> Message | None:
        """It has no session until it ends, so this is the last line that it printed, on either stream."""
        printed = last_lines(call, "logs/std[oe]*")
        for line in reversed(printed):
            if line.strip() and END_OF_TURN.encode() not in line:
                return Message("raw", line.decode(errors="replace"))
        return None

    def credentials(self, provider: str) -> list[str]:
        return []

    def secrets(self) -> Iterable[str]:
        return ()

    def accounts(self) -> Iterable[str]:
        return ()


def _write_settings(call: Call, endpoint: str | None, max_turns: int | None) -> None:
    arm, context = call.arm, call.tree / "AGENTS.md"
    settings = arm.settings.model_dump(include={"provider", "model", "thinking"}) | {
        "context": str(context) if arm.loads_context and context.is_file() else None,
        "system": arm.files[SYSTEM].data.decode() if SYSTEM in arm.files else None,
        "skills": str(call.scratch / SKILLS) if arm.under(SKILLS) else None,
        "endpoint": endpoint,
        "turn": call.turn,
    }
    if max_turns:
        settings["max_turns"] = max_turns
    write_anew(call.scratch / "settings.json", json.dumps(settings).encode())


def _of_this_turn(call: Call, printed: bytes) -> bytes:
    """The part of what it printed that lies between the end of the turn before and the end of this one."""
    previous, own = (json_line(end_of_turn(turn)) for turn in (call.turn - 1, call.turn))
    return (printed + b"\n").rpartition(previous)[2].partition(own)[0].rstrip()


def _output(printed: bytes) -> list[Json]:
    """The record of the end of what was printed, from the start of a line, or none if nothing was."""
    if len(printed) <= _KEPT_OUTPUT:
        return [{"type": "output", "text": printed.decode(errors="replace")}] if printed else []
    end = printed[-_KEPT_OUTPUT:]
    kept = end.partition(b"\n")[2] or end
    return [{"type": "output", "text": kept.decode(errors="replace"), "cut": True}]


def _trajectory(call: Call, named: object, timed_out: bool) -> Json:
    """The record of the trajectory that a report names, or of why it cannot be used. The run is a result either way."""
    try:
        record: Json = {"type": "trajectory", "cwd": str(call.tree), "atif": _take_trajectory(call, named)}
        # A session that is over its limits would cost the run.
        if len(json_line(record)) > min(
            limits.LINE - limits.MIB, limits.SESSION // 2 - len(call.session_so_far)
        ):
            raise Refusal("is too large for the archive. Shorten the results of its calls")
    except (Refusal, OSError) as error:
        name = one_line(os.path.basename(str(named)), 80)
        problem = f"cannot be read: {error.strerror}" if isinstance(error, OSError) else error
        return {"type": "trajectory", "problem": f'the trajectory "{name}" of its report {problem}'}
    if timed_out:
        record["problem"] = "it was stopped, so its trajectory may lack its last calls"
    return record


def _take_trajectory(call: Call, named: object) -> Json:
    """Reads a trajectory. One that was written in the tree is moved out of it, since it is no part of the work."""
    if not isinstance(named, str) or not named.isprintable():
        raise Refusal("is not a path. Write it to a file, and report the path of that")
    moved = call.scratch / f"trajectory-{call.turn}.json"
    path = Path(os.path.realpath(call.tree / named))
    if not path.exists() and moved.exists():  # A turn's session can be made twice.
        path = moved.resolve()
    # Elsewhere, other runs could write the same file, or a sandbox may hide it from the agent.
    folder = (
        call.temporary if call.temporary and path.is_relative_to(call.temporary.resolve()) else call.scratch
    )
    if not path.is_relative_to(folder.resolve()):
        raise Refusal("is outside the run's folder. Write it beside the file of settings, or in $TMPDIR")
    if not path.is_file():
        raise Refusal("is not a file. Write it before the report")
    if path.stat().st_size > limits.SESSION:
        raise Refusal(limits.exceeded("is a file that", limits.SESSION))

    try:
        with open_inside(folder, path) as file:
            trajectory: Json = json.load(file)
        from_atif(trajectory)
        if len(call.arm.prompts) > 1:
            trajectory = up_to_turn(trajectory, call.turn)
    except NotAtif as error:
        raise Refusal(f"is not ATIF: {error}") from None
    except (ValueError, RecursionError):
        raise Refusal("is not ATIF: it is not JSON, or it is cut short") from None
    is_new = path.stat().st_ctime_ns > (call.scratch / "settings.json").stat().st_ctime_ns
    if is_new and path.is_relative_to(call.tree.resolve()):
        path.replace(moved)
    for step in trajectory["steps"]:
        step.pop("metrics", None)  # They may list every token, and usage comes from the report.
    return trajectory


def _provider(call: Call) -> tuple[str | None, dict[str, str], list[Route]]:
    """The base URL to call, the variables that the config names for it, and the route in a closed sandbox."""
    if call.endpoint:
        return f"{call.endpoint}/v1", {}, []
    table = call.provider
    if not table:
        return None, {}, []
    route = Route(table.url, Uplink.of()) if call.is_closed else None
    url = route.address if route else table.url
    env = {}
    if table.url_variable:
        env[table.url_variable] = url
    if table.key_variable:
        key = os.environ.get(table.key_variable)
        if not key:
            provider = call.arm.settings.provider
            raise Refusal(f'there is no key for the provider "{provider}". Set {table.key_variable}.')
        env[table.key_variable] = route.stand_in(key) if route else key
    return url, env, [route] if route else []


def _models_reported(printed: bytes) -> list[str]:
    models = set()
    for line in re.finditer(rb'(?m)^[^\S\n]*\{.*"model".*', printed):
        with suppress(ValueError, RecursionError):
            report = json.loads(line[0].decode(errors="replace"))
            # A logged reply of a provider has these keys too, and may be a subagent's. It counts no turns.
            if report.get("model") and isinstance(report.get("usage"), dict) and "turns" in report["usage"]:
                models.add(str(report["model"]))
    return sorted(models)


def _split_at_report(printed: bytes) -> tuple[bytes, Json | None, bytes]:
    """Gives what comes before the report, the report, and what comes after it.

    The report is the latest line that tells usage, or the last line if it tells an error.
    """
    for line in reversed(list(re.finditer(rb'(?m)^[^\S\n]*\{.*"(usage|error)".*', printed))):
        with suppress(ValueError, RecursionError):
            report = json.loads(line[0].decode(errors="replace"))
            after = printed[line.end() :]
            if "usage" in report or ("error" in report and not after):
                return printed[: line.start()].removesuffix(b"\n"), report, after
    return printed, None, b""
