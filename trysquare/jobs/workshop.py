"""Runs jobs on this machine."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from trysquare.agents.registry import AGENTS, JUDGE_NAME
from trysquare.errors import Refusal
from trysquare.jobs.attempt import read_call, run_attempt
from trysquare.jobs.discretion import archived_answer, archived_attempt, places_of
from trysquare.jobs.identity import mismatch, other_model
from trysquare.jobs.judge import judge_arm, run_judge
from trysquare.jobs.kit import Attempt, AttemptJob, Kit, ScoreJob
from trysquare.jobs.machine import Machine
from trysquare.jobs.outcome import outcome_of
from trysquare.jobs.reach import refuse_hidden_test_programs
from trysquare.jobs.script import run_script
from trysquare.process.supervisor import Supervisor
from trysquare.scenario.arm import PROMPT, SKILLS, Arm, Blob
from trysquare.scenario.tables import at
from trysquare.scoring.answer import Answer
from trysquare.text import Say, one_line


class Workshop:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self._places = places_of(machine)

    @property
    def versions(self) -> dict[str, str]:
        return {name: program.version for name, program in self.machine.programs.items()}

    def attempt(self, job: AttemptJob) -> Attempt:
        attempt = run_attempt(self.machine, job)
        return archived_attempt(attempt, self.machine.secrets(job.arm), self._places)

    def score(self, job: ScoreJob) -> dict[str, Answer]:
        answers = {}
        # Judges go last: a stop between two validators then wastes nothing that was paid for.
        validators = [self.machine.kit.validators[name] for name in job.validators]
        for validator in sorted(validators, key=lambda each: each.mode == "judge"):
            run = run_judge if validator.mode == "judge" else run_script
            try:
                answer = run(self.machine, job, validator)
            except Exception as error:  # noqa: BLE001 (the run is paid for: it stays, as not valid)
                answer = Answer(failure=one_line(str(error) if isinstance(error, Refusal) else repr(error)))
            secrets = self.machine.secrets(job.arm)
            answers[validator.name] = archived_answer(validator.name, answer, secrets, self._places)
        return answers


@contextmanager
def workshop(kit: Kit, home: Path, supervisor: Supervisor, say: Say) -> Iterator[Workshop]:
    """Makes every check that needs this machine before it yields, so that a refusal costs nothing."""
    with closing(Machine(kit, home, supervisor, say)) as machine:
        if machine.sandbox:
            machine.sandbox.check()
        measured = [arm for key, arm in kit.arms.items() if key in kit.measured]
        judges = [each for each in kit.validators.values() if each.mode == "judge"]
        for arm in (arm for arm in measured if arm.loads_context):
            machine.refuse_context_above(arm)
        machine.prepare_starting_points()
        refuse_hidden_test_programs(machine)
        machine.locate({arm.settings.agent for arm in measured} | ({JUDGE_NAME} if judges else set()))
        callers = {f'agent, in the cell "{arm.cell}"': arm for arm in measured}
        callers |= {f"validation, the {each.name}": judge_arm(kit, each) for each in judges}
        checked = set()
        for name, arm in callers.items():
            what = arm.settings.model_dump_json(
                exclude={"repo", "etalon", "commit", "own_context", "history"}
            )
            if what not in checked:
                checked.add(what)
                with at(name):
                    _check(machine, arm, say)
        yield Workshop(machine)


def _check(machine: Machine, arm: Arm, say: Say) -> None:
    settings = arm.settings
    files = {name: blob for name, blob in arm.files.items() if not name.startswith(SKILLS)}
    bare = replace(arm, files=files | {PROMPT: Blob(b"Reply with the word ok, and use no tool.")})
    if wrong := other_model(machine.probe(bare), settings.model, settings.alias):
        raise Refusal(wrong)
    if machine.kit.ping:
        with machine.room() as folder:
            call = machine.call(bare, folder, "ping")
            call.tree.mkdir()
            finished = machine.start(call, AGENTS[settings.agent].invoke(call), min(120, machine.kit.timeout))
            _, transcript = read_call(call, finished)
            wrong = mismatch(transcript, settings.model, settings.alias, settings.thinking)
            if problem := wrong or outcome_of(finished, transcript).detail(machine.secrets()):
                raise Refusal(f"the ping failed: {machine.secrets().mask_message(problem)}")
        say(f"ping: {settings.provider}/{transcript.model or settings.model} answered.")
