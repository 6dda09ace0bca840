"""Whether the model that answered is the one that was declared."""

import re

from trysquare.agents.transcript import Transcript

_SIZE = re.compile(r"[-_: ]\d+(?:[x.]\d+)?[bm](?![a-z\d\]])")
_WORDS = re.compile(r"(?:[\W_]+[a-z]+)+")
# As in `qwen3`, which names a whole generation: `qwen3-coder:30b` is one of its members.
_GENERATION = re.compile(r"[a-z]{3,}\d[\d.]*")
# As in `gpt-oss-120`, which leaves out the unit of a size. A single digit is a version.
_BARE_SIZE = re.compile(r"[-_:]\d\d+$")
_SAME_MODEL = re.compile(
    r"""(?:[\W_]+(?:
        \d{8} | \d{4}-\d\d-\d\d | \d\d-\d{4} | \d\d-\d\d | \d{4} | 0\d\d  # a snapshot
        | latest | preview | exp | v1(?::\d)? | v\d:\d | free | 1m\]       # a channel, or a host's own suffix
        | instruct | it | a\d+b | ud | i?q\d\w* | b?fp?\d+ | mxfp4 | awq | mlx | gguf  # the same weights, packaged
    ))*""",
    re.VERBOSE,
)

# What a request's name may carry and the reply's does not: a cloud's region and vendor, a channel, a window's size.
_ROUTING = re.compile(
    r"^(?:[a-z]+\.)?anthropic\.|(?:[-:@](?:latest|free|nitro|floor|exacto)|-v\d:\d|\[1m\])$"
)
_FIRST_RELEASE = re.compile(r"(?<=\d)-0$")
# Anthropic once put the version before the family, and OpenRouter still answers so: `claude-4.6-sonnet`.
_VERSION_FIRST = re.compile(r"(?<=claude-)(\d+(?:[.-]\d)?)-([a-z]+)")


def mismatch(transcript: Transcript, model: str, alias: str | None, thinking: str) -> str | None:
    """How what ran differs from what was declared. What a session does not say is no mismatch."""
    for answered in transcript.models:
        if wrong := other_model(answered, model, alias):
            return wrong
    if transcript.thinking and thinking and transcript.thinking != thinking:
        return f'thinking was "{transcript.thinking}", and "{thinking}" was declared.'
    return None


def other_model(answered: str | None, model: str, alias: str | None) -> str | None:
    if not answered or names(model, answered) or (alias and names(alias, answered)):
        return None
    return (
        f'the model "{answered}" answers, and "{model}" was declared. If they are one model, '
        f'add aliases = {{ "{model}" = "{answered}" }} to [agent].'
    )


def names(pattern: str, model: str) -> bool:
    """Whether a pattern names a model, whatever their case, punctuation and owner's prefix.

    With no digit it is a family, and any name that holds it will do. With one it is a full name, which
    only a snapshot's date or the like may follow. Open weights have their size in their full name.
    """
    declared, answered = pattern.rpartition("/")[2].lower(), model.lower()
    bare = _FIRST_RELEASE.sub("", _ROUTING.sub("", declared)) or declared
    for name in (declared, bare):
        if _is_named(name, answered) or _is_named(_family_first(name), _family_first(answered)):
            return True
    return False


def _family_first(name: str) -> str:
    return _VERSION_FIRST.sub(r"\2-\1", name)


def _is_named(name: str, model: str) -> bool:
    wanted = re.findall(r"[^\W_]", name)
    spelled = r"[\W_]*".join(wanted)
    if not any(map(str.isdigit, wanted)):
        return bool(re.search(spelled, model))
    if "distill" in model and "distill" not in name:
        return False
    if _BARE_SIZE.search(name):
        spelled += "b?"
    for found in re.finditer(rf"(?<![^\W_]){spelled}(?![^\W_])", model):
        rest = model[found.end() :]
        if _SAME_MODEL.fullmatch(rest) or _picks_a_size(found[0], rest):
            return True
    return False


def _picks_a_size(name: str, rest: str) -> bool:
    """Whether what follows a name is one of its sizes. A word in between makes another model: `gpt-5-oss-20b`."""
    for size in _SIZE.finditer(rest):
        between = rest[: size.start()]
        if _SAME_MODEL.fullmatch(between) or (_GENERATION.fullmatch(name) and _WORDS.fullmatch(between)):
            return True
    return False
