"""A scenario file as it is written. The manual's reference and the editors' JSON Schema come from here."""

import posixpath
import re
from collections.abc import Collection
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, GetPydanticSchema, Tag
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticKnownError, core_schema

from trysquare import limits
from trysquare.globs import is_glob
from trysquare.scenario.checks import Check
from trysquare.scenario.tables import TomlTable, by_shape
from trysquare.scenario.test_paths import DEFAULT_PROTECTED

Thinking = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
AgentName = Annotated[str, GetPydanticSchema(lambda *_: core_schema.str_schema(metadata={"is_agent": True}))]
"""Any name loads, since reading a matrix needs no agent. It is checked before an agent is started."""
DEFAULT_AGENT = "pi"
COMMAND_AGENT = "command"
"""The agent that runs the file which the key `command` names."""
LATEST = "latest"
"""The `version` that a matrix looks up at its first launch, and then keeps."""
IMAGE_NAME = r"\w[\w.:/@-]*"
Piece = Literal["prompt", "response", "diff", "calls"]
Over = Literal["runs", "tasks"]
Better = Literal["higher", "lower"]
COSTS = ("in", "cached", "out", "turns", "duration", "price")
"""What is measured of every run, with no validator."""


def _name(value: str) -> str:
    if not value.strip() or any(character < " " or character == "\x7f" for character in value):
        raise ValueError("expected a name: one line of text, not empty")
    return value


def _glob(value: str) -> str:
    if not is_glob(value):
        raise ValueError("expected a glob such as tests/**/*.py")
    return value


def _tree_folder(value: str) -> str:
    if value.startswith(("/", "~", "$")) or ".." in value.split("/") or ":" in value:
        raise ValueError('expected one folder inside the repository, such as ".venv/bin"')
    return posixpath.normpath(value)


def _mark(value: float) -> float:
    if value == 1:
        raise ValueError("no number of runs establishes 100%: expected a rate below 1, such as 0.95")
    if not 0 < value < 1:
        raise ValueError("expected a rate between 0 and 1, such as 0.8 for 80%")
    return value


def _version(value: str) -> str:
    if value != LATEST and not re.fullmatch(r"\d+\.\d+\.\d+[\w.+-]*", value):
        raise ValueError(f'expected an exact version such as "1.10.0", or "{LATEST}"')
    return value


Name = Annotated[str, AfterValidator(_name)]
Version = Annotated[str, AfterValidator(_version)]
Mark = Annotated[float, AfterValidator(_mark)]
TreeFolder = Annotated[Name, AfterValidator(_tree_folder)]
Glob = Annotated[Name, AfterValidator(_glob)]
Repetitions = Annotated[int, Field(ge=1, le=limits.REPETITIONS)]
Concurrency = Annotated[int, Field(ge=1, le=limits.CONCURRENCY)]
Seconds = Annotated[int, Field(ge=1, le=limits.TIMEOUT)]
Attempts = Annotated[int, Field(ge=1, le=limits.ATTEMPTS)]
Draws = Annotated[int, Field(ge=limits.FEWEST_DRAWS, le=limits.DRAWS)]


def _optional(description: str) -> Any:
    return Field(None, description=description)


class TextTable(TomlTable):
    file: Name | None = _optional("A file, relative to the scenario.")
    text: str | None = _optional("The text itself.")


_Inline = Annotated[str, Tag("<str>")] | Annotated[TextTable, Tag("<dict>")]
Text = Annotated[_Inline, by_shape("a file name, text, { file = ... } or { text = ... }")]
Context = Annotated[_Inline | Annotated[bool, Tag("<bool>")], by_shape("a file name, text, true or false")]
Words = Annotated[
    Annotated[str, Tag("<str>")] | Annotated[list[str], Tag("<list>")], by_shape("text or a list of texts")
]


class AgentFilesTable(TomlTable):
    ref: Name | None = _optional("Any ref of the task's repository: a branch, a tag or a commit.")
    folder: Name | None = _optional("A folder, relative to the scenario, with its uncommitted edits.")
    also: list[Name] = Field([], description="Patterns for more files to take, such as a hook's scripts.")
    optional: bool = Field(False, description="Accept a source that has no file for the agent.")


AgentFilesSource = Annotated[
    Annotated[Name, Tag("<str>")]
    | Annotated[AgentFilesTable, Tag("<dict>")]
    | Annotated[bool, Tag("<bool>")],
    by_shape("a ref, { ref = ... }, { folder = ... } or false"),
]


class ImageTable(TomlTable):
    dockerfile: Name = Field(description="A Dockerfile, relative to the scenario. A matrix builds it once.")
    context: Name | None = _optional("The folder that the build may copy from. By default, the Dockerfile's.")


ImageSource = Annotated[
    Annotated[str, Tag("<str>")] | Annotated[ImageTable, Tag("<dict>")],
    by_shape("an image's name or { dockerfile = ... }"),
]


class AblationTable(TomlTable):
    cell: Name = Field(description="The cell that has the whole file.")
    file: Name = Field(description="A Markdown file of that cell, by its path in the repository.")
    level: Annotated[int, Field(ge=1, le=6)] = Field(2, description="The level of the headings to cut at.")


class ScenarioTable(TomlTable):
    name: Name | None = _optional(
        "The first part of the name of the results' folder. By default, the file's stem."
    )
    title: str = Field("", description="The question, as the report and the site show it.")
    hypothesis: Name | None = _optional("A file that says what you expect, written before measuring.")


class TaskTable(TomlTable):
    repo: Name | None = _optional("A name from the config's `[repos]`. Every task needs one.")
    etalon: Name | None = _optional("The starting commit: a tag or a full commit id. Every task needs one.")
    prompt: Text | None = _optional("What the agent is asked: a file or inline text.")
    follow_up: list[Text] = Field(
        [], description="More prompts, each sent in the same session once the agent has finished the last."
    )
    test_command: Words | None = _optional(
        "Runs the tests. `{junit}` becomes the path for its JUnit report, and `{hidden}` the hidden test files."
    )
    prepare: Words = Field([], description="Commands that run before `test_command`.")
    path: list[TreeFolder] = Field(
        [], description="Folders of the tree that come first on `PATH`, for the agent and the tests."
    )
    artefacts: list[Name] = Field(
        [],
        description="Patterns for files that are not the agent's work, such as `__pycache__`. "
        "Each matches a whole path or one part of it.",
    )
    setup: Name | None = _optional(
        "An executable that prepares each run's copy of the repository, before the agent starts."
    )
    image: ImageSource | None = _optional("Replaces `[agent] image`.")
    setup_once: bool = Field(False, description="Copy the result of `setup` instead of running it each time.")
    services: Name | None = _optional(
        "An executable that starts servers, such as a database, for the agent and again for each run of the tests."
    )
    history: bool = Field(True, description="`false` leaves the agent one commit, made after `setup`.")
    agent_files: AgentFilesSource | None = _optional(
        "Where the files that configure the agent come from. `false` leaves it none."
    )
    files: dict[Name, Name] = Field(
        {},
        description="Input files for every cell: maps each path in the repository to the file to put there.",
    )
    expectations: list[str] = Field([], description="What a judge is told of this task, after its rubric.")
    data: dict[str, Any] = Field({}, description="A table of your own, handed to validators.")
    report: Glob | None = _optional("A glob for JUnit reports that the runner writes in the tree.")
    solution: Name | None = _optional("The known fix: a tag, a full commit id or a patch file.")
    hidden: list[Glob] | None = _optional(
        "Globs for the solution's tests, which the agent does not see. By default, the test files that it changes."
    )
    protected: list[Glob] = Field(
        [DEFAULT_PROTECTED],
        description="Globs for the test runner's configuration. The agent's edits to it are undone before scoring.",
    )
    prompt_from: Name | None = _optional("Who wrote the prompt, as `trysquare mine` labels it.")
    flags: list[Name] = Field(
        [], description="Warnings that the prompt may be unfair. They are printed before each measurement."
    )
    checks: dict[Name, Check] = Field(
        {}, description="Only in `[tasks.<name>]`: each replaces the check of that name on this task."
    )


class SharedTaskTable(TaskTable):
    suite: Name | None = _optional("Only in `[task]`: a file of more `[tasks.<name>]` tables.")


class SuiteFile(TomlTable):
    tasks: dict[Name, TaskTable] = Field({}, max_length=limits.TASKS)


class AgentTable(TomlTable):
    provider: Name = Field(description="The provider, as the agent names it, or `scripted`.")
    model: Name = Field(
        description="The model, or a family such as `sonnet`. The one that answered is recorded."
    )
    thinking: Thinking = Field(description="The thinking level.")
    name: AgentName = Field(DEFAULT_AGENT, description="Which agent runs.")
    version: Version | None = _optional(
        'Pins that agent to an exact version, installed on first use. `"latest"` is looked up at the first launch.'
    )
    command: Name | None = _optional("The executable of the `command` agent.")
    script: Name | None = _optional("The file of steps that the `scripted` provider plays.")
    aliases: dict[Name, Name] = Field(
        {}, description="For a provider that answers under another name: maps your `model` to that name."
    )
    image: ImageSource | None = _optional(
        "Where `setup`, the agent and the tests run, under the backend `docker` or `podman`. Others ignore it."
    )


class ProtocolTable(TomlTable):
    repetitions: Repetitions = Field(
        description="Runs of each cell on each task. With `stop_early`, it is the most."
    )
    stop_early: bool = Field(
        False, description="Look at the scores after each whole repetition, and stop a cell that is decided."
    )
    reference_repetitions: Repetitions | None = _optional(
        "Makes the reference a baseline: it gets this many runs on each task, once, and later comparisons reuse them."
    )
    baseline_days: Annotated[int, Field(ge=1)] = Field(
        30, description="For how many days a comparison may start on a baseline's runs."
    )
    concurrency: Concurrency | None = _optional("How many runs go on at once. By default, the config's.")
    timeout: Seconds | None = _optional("Seconds after which the agent is stopped. By default, the config's.")
    max_turns: Annotated[int, Field(gt=0)] | None = _optional(
        "Replies of the model after which the agent is stopped. The run then ends as `limit`, and is scored."
    )
    attempts: Attempts | None = _optional(
        "How many times to try a run that gives no result. By default, the config's."
    )
    max_cost: Annotated[float, Field(gt=0)] | None = _optional(
        "No run starts once this much is spent, in USD."
    )
    max_tokens: Annotated[int, Field(gt=0)] | None = _optional(
        "No run starts once this many tokens are spent."
    )

    def baseline_size(self, repetitions: int | None) -> int:
        """The repetitions of the baseline, or 0. Asking for another size caps it, so that a rehearsal stays small."""
        declared = self.reference_repetitions or 0
        if repetitions is None or repetitions == self.repetitions:
            return declared
        return min(declared, repetitions)


def _registered_mode(value: object) -> object:
    if not (isinstance(value, str) and value in VALIDATION_TABLES):
        raise PydanticKnownError("literal_error", {"expected": str(list(VALIDATION_TABLES))})
    return value


class ValidationTable(TomlTable):
    mode: Annotated[str, BeforeValidator(_registered_mode)] = Field(
        description="Who scores: a program, the task's tests, checks, a model or a person.",
        json_schema_extra=lambda schema: schema.update(enum=list(VALIDATION_TABLES)),
    )
    metrics: list[Name] = Field(
        [],
        min_length=1,
        description="The metrics that it must give. Required, except that checks give theirs.",
    )
    timeout: Seconds | None = _optional("Seconds it may take. By default, the protocol's.")
    command: Name | None = _optional("Script: the executable or `.py` file.")
    depends: list[Name] = Field([], description="Script: globs of other files that it reads.")
    checks: dict[Name, Check] = Field(
        {}, min_length=1, description="Checks: each check, by its metric's name."
    )
    unchecked: list[str] = Field([], description="Checks: rules that have no check, which the report lists.")
    provider: Name | None = _optional("Judge: its provider.")
    model: Name | None = _optional("Judge: its model.")
    thinking: Thinking = Field("off", description="Judge: its thinking level.")
    rubric: Text | None = _optional("Judge or form: how to score, as a file or inline text.")
    pieces: list[Piece] = Field(
        ["prompt", "response", "diff"],
        min_length=1,
        description="Judge or form: what it is shown. A judge may also be given `calls`, the list of tool calls.",
    )


VALIDATION_TABLES: dict[str, type[ValidationTable]] = dict.fromkeys(
    ["script", "tests", "checks", "judge", "form"], ValidationTable
)
"""The table that each mode's settings are read into. `scorers.register` adds to it."""


def _read_by_its_mode(data: object) -> object:
    if isinstance(data, dict) and isinstance(data.get("mode"), str):
        return VALIDATION_TABLES.get(data["mode"], ValidationTable).model_validate(data)
    return data


Marks = Annotated[
    Annotated[Mark, Tag("<float>")]
    | Annotated[Mark, Tag("<int>")]
    | Annotated[dict[Name, Mark], Field(min_length=1), Tag("<dict>")],
    by_shape("a rate such as 0.8, without quotes, or a table of metric = rate"),
]


class VerdictTable(TomlTable):
    criterion: Name = Field(
        description="The declared metric that answers the question, or a cost such as `turns` or `price`."
    )
    reference: Annotated[
        Annotated[str, Tag("<str>")] | Annotated[dict[str, str], Tag("<dict>")],
        by_shape("a cell's name, or a table of axis = value"),
    ] = Field(description="The cell that the others are compared with: a name, or a value for each axis.")
    validity: list[Name] = Field([], description="Metrics that must be true for a run to count.")
    draws: Draws | None = _optional("How many resamples make an interval. By default, the config's.")
    seed: int | None = _optional("The resampling seed. By default, the config's.")
    over: Over = Field(
        "runs",
        description="With `runs`, the verdict holds for these tasks. With `tasks`, it extends to tasks like them.",
    )
    better: Better | None = _optional("Which way the criterion is better. A margin needs it.")
    margin: Annotated[float, Field(gt=0)] | None = _optional(
        "How much worse a cell may be and still count as no worse, in the criterion's unit. "
        "For a rate it is a fraction: 0.1 is 10 points."
    )
    at_least: Marks | None = _optional(
        "A pass mark between 0 and 1 for the criterion's rate, or a table of marks by boolean metric."
    )

    @property
    def marks(self) -> dict[str, float]:
        """The pass marks, by metric."""
        if isinstance(self.at_least, dict):
            return dict(self.at_least)
        return {self.criterion: self.at_least} if self.at_least else {}

    @property
    def booleans(self) -> list[str]:
        """The metrics that must be true or false."""
        return [*self.validity, *self.marks]

    @property
    def is_on_a_number(self) -> bool:
        """Whether the scenario alone shows that the criterion is no rate: it is a cost, or its margin is 1 or more."""
        return self.criterion in COSTS or (self.margin or 0) >= 1

    @property
    def has_a_gate(self) -> bool:
        return bool(self.margin or self.at_least)


class Delta(TomlTable):
    prompt: Text | None = _optional("Replaces the task's prompt, or wraps it where it holds `{{task}}`.")
    follow_up: list[Text] | None = _optional("Replaces the task's `follow_up`. `[]` leaves it none.")
    context: Context | None = _optional(
        "The agent's instructions file, such as `AGENTS.md`. `true` loads the repository's own."
    )
    system: Text | None = _optional("Replaces the agent's system prompt.")
    thinking: Thinking | None = _optional("Replaces `[agent] thinking`.")
    provider: Name | None = _optional("Replaces `[agent] provider`.")
    model: Name | None = _optional("Replaces `[agent] model`.")
    agent: AgentName | None = _optional("Replaces `[agent] name`.")
    version: Version | None = _optional("Replaces `[agent] version`, for the cell's own agent.")
    command: Name | None = _optional("Replaces `[agent] command`.")
    harness: list[Name] = Field(
        [],
        description="The `[harness.<name>]` tables to give the agent, added to those of the cell's presets.",
    )
    setup: Name | None = _optional("Replaces the task's `setup`.")
    setup_once: bool | None = _optional("Replaces the task's `setup_once`.")
    history: bool | None = _optional("Replaces the task's `history`.")
    agent_files: AgentFilesSource | None = _optional("Replaces the task's `agent_files`.")
    use: list[Name] = Field([], description="Presets, applied in order before the cell's own keys.")
    description: str = Field(
        "", description="Shown with the cell. With one, a cell may be the same as another, as an A/A control."
    )


class Include(Delta):
    name: Name | None = _optional("The cell's name. By default, `+a+b` from its presets.")


class AxesTable(TomlTable):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[Name, Annotated[list[Name], Field(min_length=1)]] = Field(init=False)

    exclude: list[dict[str, str]] = Field(
        [],
        description="Combinations to leave out, each a table of axis = value. It need not name every axis.",
    )
    include: list[
        Annotated[
            Annotated[list[Name], Tag("<list>")] | Annotated[Include, Tag("<dict>")],
            by_shape("a list of preset names, or a table"),
        ]
    ] = Field([], description="More cells: each a list of presets, or a table with a cell's keys and `name`.")


class BrickTable(TomlTable):
    kind: Literal["extension", "skills", "agents", "files"] | None = _optional(
        "What it gives the agent. By default, its other keys decide."
    )
    repo: Name | None = _optional("Extension: a name from the config's `[harness]`.")
    tag: Name | None = _optional(
        "Extension: the git ref to fetch. A matrix keeps the commit that it first got."
    )
    load: Name | None = _optional("Extension: the file to load, in `repo` or else beside the scenario.")
    session: Literal["main", "nested"] = Field("main", description="Extension: which sessions load it.")
    paths: list[Name] = Field([], description="Skills or agents: their folders or files.")
    exclude: list[Glob] = Field(
        [], description="Skills: globs for files of theirs that the agent is not given."
    )
    model: Name | None = _optional("Agents: the model of each subagent, in place of its own.")
    files: dict[Name, Name] = Field(
        {}, description="Files: maps each path in the repository to the file to put there."
    )


class ScenarioFile(TomlTable):
    model_config = ConfigDict(title="trysquare scenario")

    scenario: ScenarioTable = Field(default_factory=ScenarioTable)
    task: SharedTaskTable = Field(default_factory=SharedTaskTable)
    tasks: dict[Name, TaskTable] = Field({}, max_length=limits.TASKS)
    agent: AgentTable
    protocol: ProtocolTable
    validation: list[Annotated[ValidationTable, BeforeValidator(_read_by_its_mode)]] = Field(min_length=1)
    verdict: VerdictTable
    axes: AxesTable = Field(default_factory=AxesTable)
    values: dict[Name, dict[Name, Delta]] = {}
    presets: dict[Name, Delta] = {}
    variants: dict[Name, Delta] = {}
    harness: dict[Name, BrickTable] = {}
    ablation: AblationTable | None = None


class ValidationsFile(TomlTable):
    """The validators of a scenario file, for a command that needs nothing else of it."""

    model_config = ConfigDict(extra="ignore")

    validation: list[Annotated[ValidationTable, BeforeValidator(_read_by_its_mode)]] = []


def json_schema(table: type[TomlTable], agents: Collection[str]) -> dict[str, Any]:
    """The JSON Schema of a table, which offers these names wherever an agent is named."""

    class WithAgents(GenerateJsonSchema):
        def str_schema(self, schema: core_schema.StringSchema) -> dict[str, Any]:
            described = super().str_schema(schema)
            if schema.get("metadata", {}).get("is_agent"):
                described["enum"] = list(agents)
            return described

    return table.model_json_schema(schema_generator=WithAgents)
