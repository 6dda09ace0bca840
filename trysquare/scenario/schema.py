"""A scenario file as it is written. The manual's reference and the editors' JSON Schema come from here."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field, GetPydanticSchema, Tag
from pydantic_core import core_schema

from trysquare import limits
from trysquare.agent_folders import AGENT_FOLDERS
from trysquare.scenario.placeholders import DEFAULT_PROTECTED
from trysquare.scenario.tables import TomlTable, by_shape
from trysquare.scenario.test_paths import is_glob

Thinking = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
AgentName = Annotated[str, GetPydanticSchema(lambda *_: core_schema.literal_schema(list(AGENT_FOLDERS)))]
Piece = Literal["prompt", "response", "diff"]
Mode = Literal["script", "tests", "judge", "form"]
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


Name = Annotated[str, AfterValidator(_name)]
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


class AblationTable(TomlTable):
    cell: Name = Field(description="The cell that has the whole file.")
    file: Name = Field(description="A Markdown file of that cell, by its path in the repository.")
    level: Annotated[int, Field(ge=1, le=6)] = Field(2, description="The level of the headings to cut at.")


class ScenarioTable(TomlTable):
    name: Name | None = _optional("Starts the matrix's folder name. By default, the file's stem.")
    title: str = Field("", description="The question, as the synthesis and the site show it.")
    hypothesis: Name | None = _optional("A file that says what you expect, written before measuring.")


class TaskTable(TomlTable):
    repo: Name | None = _optional("A name from the config's `[repos]`. Every task needs one.")
    etalon: Name | None = _optional("The tag or full commit id to start from. Every task needs one.")
    prompt: Text | None = _optional("What the agent is asked: a file or inline text.")
    test_command: Words | None = _optional("Runs the tests. `{junit}` becomes the path for its JUnit report.")
    prepare: Words = Field([], description="Commands that run before `test_command`.")
    artefacts: list[Name] = Field([], description="Patterns for by-products: a whole path or one component.")
    setup: Name | None = _optional("An executable run in the tree before the agent.")
    setup_once: bool = Field(False, description="Copy the result of `setup` instead of running it each time.")
    history: bool = Field(True, description="`false` leaves the agent one commit, made after `setup`.")
    agent_files: AgentFilesSource | None = _optional(
        "Where the files that configure the agent come from. `false` leaves it none."
    )
    data: dict[str, Any] = Field({}, description="A table of your own, handed to validators.")
    report: Glob | None = _optional("A glob for JUnit reports that the runner writes in the tree.")
    solution: Name | None = _optional("The known fix: a tag, a full commit id or a patch file.")
    hidden: list[Glob] | None = _optional(
        "Globs for the solution's tests. By default, the test files that it changes."
    )
    protected: list[Glob] = Field(
        [DEFAULT_PROTECTED], description="Globs for the runner's configuration, which scoring puts back."
    )
    prompt_from: Name | None = _optional("Who wrote the prompt, as `trysquare mine` labels it.")
    flags: list[Name] = Field([], description="What may make the prompt unfair. The plan repeats them.")


class SharedTaskTable(TaskTable):
    suite: Name | None = _optional("Only in `[task]`: a file of more `[tasks.<name>]` tables.")


class SuiteFile(TomlTable):
    tasks: dict[Name, TaskTable] = Field({}, max_length=limits.TASKS)


class AgentTable(TomlTable):
    provider: Name = Field(description="The provider, as the agent names it, or `scripted`.")
    model: Name = Field(description="A pattern for the model. The one that answered is recorded.")
    thinking: Thinking = Field(description="The thinking level.")
    name: AgentName = Field("pi", description="Which agent runs.")
    version: Annotated[str, Field(pattern=r"^\d+\.\d+\.\d+[\w.+-]*$")] | None = _optional(
        "Pins that agent to an exact version, installed on first use."
    )
    command: Name | None = _optional("The executable of the `command` agent.")
    script: Name | None = _optional("The behaviour file of the `scripted` provider.")
    aliases: dict[Name, Name] = Field(
        {}, description="For a provider that answers under another name: model pattern = that name."
    )
    image: str | None = _optional("Accepted for older scenarios. No backend uses it.")


class ProtocolTable(TomlTable):
    repetitions: Repetitions = Field(description="Runs of each cell on each task.")
    concurrency: Concurrency | None = _optional("Runs at once. By default, the config's.")
    timeout: Seconds | None = _optional("Seconds an attempt may take. By default, the config's.")
    attempts: Attempts | None = _optional("Tries while nothing is produced. By default, the config's.")
    max_cost: Annotated[float, Field(gt=0)] | None = _optional("Launch nothing more at this spend, in USD.")
    max_tokens: Annotated[int, Field(gt=0)] | None = _optional("Launch nothing more at this many tokens.")


class ValidationTable(TomlTable):
    mode: Mode = Field(description="Who scores: a program, the task's tests, a model or a person.")
    metrics: list[Name] = Field(min_length=1, description="The metrics that it must give.")
    timeout: Seconds | None = _optional("Seconds it may take. By default, the protocol's.")
    command: Name | None = _optional("Script: the executable or `.py` file.")
    depends: list[Name] = Field([], description="Script: globs of other files that it reads.")
    provider: Name | None = _optional("Judge: its provider.")
    model: Name | None = _optional("Judge: its model.")
    thinking: Thinking = Field("off", description="Judge: its thinking level.")
    rubric: Text | None = _optional("Judge or form: how to score, as a file or inline text.")
    pieces: list[Piece] = Field(
        ["prompt", "response", "diff"], min_length=1, description="Judge or form: what it is shown."
    )


class VerdictTable(TomlTable):
    criterion: Name = Field(
        description="The declared metric that answers the question, or a cost such as `turns` or `price`."
    )
    reference: Annotated[
        Annotated[str, Tag("<str>")] | Annotated[dict[str, str], Tag("<dict>")],
        by_shape("a cell's name, or a table of axis = value"),
    ] = Field(description="The cell that the others are compared with: a name, or a value for each axis.")
    validity: list[Name] = Field([], description="Metrics that must be true for a run to count.")
    draws: Draws | None = _optional("Resampling draws. By default, the config's.")
    seed: int | None = _optional("The resampling seed. By default, the config's.")
    over: Over = Field("runs", description="`tasks` resamples tasks, to speak of tasks like these.")
    better: Better | None = _optional("Which way the criterion is better. A margin needs it.")
    margin: Annotated[float, Field(gt=0)] | None = _optional(
        "How much worse a cell may be and still count as no worse, in the criterion's unit. "
        "For a rate it is a fraction: 0.1 is 10 points."
    )


class Delta(TomlTable):
    prompt: Text | None = _optional("Replaces the task's prompt, or wraps it where it holds `{{task}}`.")
    context: Context | None = _optional("The agent's context file. `true` loads the repository's own.")
    system: Text | None = _optional("Replaces the agent's system prompt.")
    thinking: Thinking | None = _optional("Replaces the agent's.")
    provider: Name | None = _optional("Replaces the agent's.")
    model: Name | None = _optional("Replaces the agent's.")
    agent: AgentName | None = _optional("Replaces `[agent] name`.")
    command: Name | None = _optional("Replaces the agent's.")
    harness: list[Name] = Field([], description="Names of bricks. Lists add up.")
    setup: Name | None = _optional("Replaces the task's.")
    setup_once: bool | None = _optional("Replaces the task's.")
    history: bool | None = _optional("Replaces the task's.")
    agent_files: AgentFilesSource | None = _optional("Replaces the task's.")
    use: list[Name] = Field([], description="Presets, applied in order before the cell's own keys.")
    description: str = Field("", description="Shown with the cell. Allows a deliberate A/A control.")


class Include(Delta):
    name: Name | None = _optional("The cell's name. By default, `+a+b` from its presets.")


class AxesTable(TomlTable):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[Name, Annotated[list[Name], Field(min_length=1)]] = Field(init=False)

    exclude: list[dict[str, str]] = Field([], description="Partial axis-to-value tables to drop.")
    include: list[
        Annotated[
            Annotated[list[Name], Tag("<list>")] | Annotated[Include, Tag("<dict>")],
            by_shape("a list of preset names, or a table"),
        ]
    ] = Field([], description="More cells: each a list of presets, or a table with a cell's keys and `name`.")


class BrickTable(TomlTable):
    kind: Literal["extension", "skills", "agents", "files"] | None = _optional(
        "By default, told by its keys."
    )
    repo: Name | None = _optional("Extension: a name from the config's `[harness]`.")
    tag: Name | None = _optional("Extension: the ref to fetch, once a matrix.")
    load: Name | None = _optional("Extension: its entry, in `repo` or else beside the scenario.")
    session: Literal["main", "nested"] = Field("main", description="Extension: which sessions load it.")
    paths: list[Name] = Field([], description="Skills or agents: their folders or files.")
    model: Name | None = _optional("Agents: replaces the model of each definition.")
    files: dict[Name, Name] = Field({}, description="Files: destination in the tree = source.")


class ScenarioFile(TomlTable):
    model_config = ConfigDict(title="trysquare scenario")

    scenario: ScenarioTable = Field(default_factory=ScenarioTable)
    task: SharedTaskTable = Field(default_factory=SharedTaskTable)
    tasks: dict[Name, TaskTable] = Field({}, max_length=limits.TASKS)
    agent: AgentTable
    protocol: ProtocolTable
    validation: list[ValidationTable] = Field(min_length=1)
    verdict: VerdictTable
    axes: AxesTable = Field(default_factory=AxesTable)
    values: dict[Name, dict[Name, Delta]] = {}
    presets: dict[Name, Delta] = {}
    variants: dict[Name, Delta] = {}
    harness: dict[Name, BrickTable] = {}
    ablation: AblationTable | None = None
