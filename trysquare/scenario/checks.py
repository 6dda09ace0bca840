"""A check as it is written: conditions on what a run did, which together make one boolean metric."""

import re
import shlex
import warnings
from typing import Annotated, Any, Self

from pydantic import AfterValidator, ConfigDict, Field, Tag, model_validator

from trysquare.globs import is_glob
from trysquare.scenario.tables import TomlTable, by_shape

ON_CALLS = ("ran", "never_ran", "read", "never_read", "used_tool", "never_used_tool")
"""The conditions that need a session which lists its tool calls."""
ON_PATCH = ("changed", "never_changed", "changed_only", "added", "never_added")
CONDITIONS = (*ON_CALLS, "used_skill", "never_used_skill", "said", "never_said", *ON_PATCH, "passes")


def _text(value: str) -> str:
    if not value.strip():
        raise ValueError("expected some text")
    return value


def _regex(value: str) -> str:
    if "\b" in value:
        raise ValueError(r"in double quotes, \b is a backspace. Put a regular expression in single quotes")
    try:
        with warnings.catch_warnings(action="error", category=FutureWarning):
            re.compile(value)
    except FutureWarning:
        raise ValueError(r"a set is inside a set. For a class such as [[:space:]], write \s") from None
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(
            f"not a regular expression ({error}). Put a backslash before a sign that stands for itself"
        ) from None
    return value


def _glob(value: str) -> str:
    if value.startswith("!"):
        raise ValueError('a glob cannot start with "!". Use the `never_` form of the condition')
    if value.startswith("~") or ".." in value.split("/") or not value.strip("./"):
        raise ValueError("expected a glob inside the repository, such as src/**/*.py")
    if re.search(r"\{.*,.*\}", value):
        raise ValueError('a glob has no braces. Use a list, such as ["*.js", "*.ts"]')
    if not is_glob(value):
        raise ValueError("expected a glob such as src/**/*.py")
    return value


def _first_words(value: str) -> str:
    """Text that no command can start with would make `ran` always false, and `never_ran` always true."""
    lexer = shlex.shlex(value, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        words = list(lexer)
    except ValueError:
        raise ValueError("a quote is not closed") from None
    has_operator = any(set(word) <= set(lexer.punctuation_chars) for word in words)
    if has_operator or re.search(r"^-|^\w+=|^\^|[*$\n]", value.strip()) or not words[0]:
        raise ValueError(
            'expected the first words of one command, such as "git push". '
            "For several, use a list, and for a pattern, { regex = '...' }"
        )
    return value


def _only_true(value: bool) -> bool:
    if not value:
        raise ValueError("expected true. Leave the key out if it does not matter")
    return value


_Text = Annotated[str, AfterValidator(_text)]
_Regex = Annotated[_Text, AfterValidator(_regex)]
_Glob = Annotated[_Text, AfterValidator(_glob)]
_Flag = Annotated[bool, AfterValidator(_only_true)]


class CommandPattern(TomlTable):
    regex: _Regex = Field(description="A regular expression, searched in each command as it was typed.")


_FirstWords = Annotated[_Text, AfterValidator(_first_words), Tag("<str>")]
_Pattern = Annotated[CommandPattern, Tag("<dict>")]
_Command = Annotated[_FirstWords | _Pattern, by_shape("a command's first words, or { regex = '...' }")]
_Several = Field(min_length=1)
Commands = Annotated[
    _FirstWords | _Pattern | Annotated[list[_Command], _Several, Tag("<list>")],
    by_shape("a command's first words, { regex = '...' }, or a list of those"),
]
Globs = Annotated[
    Annotated[_Glob, Tag("<str>")] | Annotated[list[_Glob], _Several, Tag("<list>")],
    by_shape("a glob or a list of globs"),
]
Regexes = Annotated[
    Annotated[_Regex, Tag("<str>")] | Annotated[list[_Regex], _Several, Tag("<list>")],
    by_shape("a regular expression or a list of them"),
]
Names = Annotated[
    Annotated[_Text, Tag("<str>")] | Annotated[list[_Text], _Several, Tag("<list>")],
    by_shape("a name or a list of names"),
]


class Conditions(TomlTable):
    """Conditions that must all hold. A list in one of them means any of its items."""

    model_config = ConfigDict(serialize_by_alias=True)

    ran: Commands | None = Field(None, description="The agent started a command with these first words.")
    never_ran: Commands | None = Field(None, description="It started no such command.")
    ok: _Flag | None = Field(None, description="With `ran`: the command succeeded.")
    after_last_edit: _Flag | None = Field(None, description="With `ran`: no file was edited afterwards.")
    read: Globs | None = Field(None, description="It read a file that matches.")
    never_read: Globs | None = Field(None, description="It read no such file.")
    changed: Globs | None = Field(None, description="It added, changed or removed a file that matches.")
    never_changed: Globs | None = Field(None, description="It changed no such file.")
    changed_only: Globs | None = Field(None, description="Every file that it changed matches.")
    added: Regexes | None = Field(None, description="It added a line that matches this regular expression.")
    never_added: Regexes | None = Field(None, description="It added no such line.")
    in_: Globs | None = Field(
        None, alias="in", description="With `added` or `never_added`: the files to look in."
    )
    used_skill: Names | None = Field(None, description="This skill's instructions reached the model.")
    never_used_skill: Names | None = Field(None, description="They did not.")
    used_tool: Names | None = Field(None, description="It used this tool. `*` stands for any text.")
    never_used_tool: Names | None = Field(None, description="It did not.")
    said: Regexes | None = Field(None, description="One of its messages matches this regular expression.")
    never_said: Regexes | None = Field(None, description="None does.")
    passes: _Text | None = Field(None, description="This command succeeds in the tree that the run left.")
    after_last_prompt: _Flag | None = Field(
        None, description="Only what the agent did and said after the last `follow_up` counts."
    )

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        for modifier in ("ok", "after_last_edit"):
            if getattr(self, modifier) and self.ran is None:
                raise ValueError(f'`{modifier}` says more about `ran`. Add one, such as ran = "pytest"')
        if self.in_ is not None and self.added is None and self.never_added is None:
            raise ValueError("`in` names the files for `added` or `never_added`. Add one of those")
        on_the_tree = [name for name in self.stated if name in (*ON_PATCH, "passes")]
        if self.after_last_prompt and on_the_tree:
            raise ValueError(
                f"`{on_the_tree[0]}` judges the tree as the whole run left it, so `after_last_prompt` cannot "
                "narrow it. Remove `after_last_prompt`, or put the two in separate checks"
            )
        if not self.stated:
            raise ValueError('expected at least one condition, such as ran = "pytest"')
        return self

    @property
    def stated(self) -> list[str]:
        """The conditions that are given, without the keys that only modify one."""
        return [name for name in CONDITIONS if getattr(self, name) is not None]

    def items_of(self, key: str) -> list[Any]:
        """A key's value as a list, however it was written."""
        value = getattr(self, key)
        if value is None:
            return []
        return value if isinstance(value, list) else [value]


class Check(Conditions):
    """A boolean metric. Build one from a table with `Check.model_validate`, since `in` is a keyword."""

    when: Conditions | None = Field(None, description="Conditions without which a run is unjudged.")
    rule: _Text | None = Field(None, description="The rule that it checks, in the words of your file.")

    @property
    def asks(self) -> list[str]:
        """The conditions that it uses, those of `when` included."""
        return self.stated + (self.when.stated if self.when else [])

    @property
    def commands(self) -> list[str]:
        """The commands of `passes`, which whoever judges the check must run first."""
        return self.named_by("passes")

    def named_by(self, *conditions: str) -> list[Any]:
        """The items of these conditions, those of `when` first."""
        items = []
        for part in filter(None, (self.when, self)):
            for condition in conditions:
                items += part.items_of(condition)
        return items
