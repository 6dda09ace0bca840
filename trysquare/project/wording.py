"""Reduces a clause of a rule to the few terms that drafts are made from.

"Please lint with `make lint` before you commit" becomes "chore command0 before commit". A word that is not listed
here becomes "other". So a form that matches all the terms has overlooked no word.
"""

import re

from markdown_it import MarkdownIt

MANAGERS = "npm|pnpm|yarn|bun|pip|pip3|uv|poetry|conda|pipenv|pdm"
_SUFFIXES = (
    "python .py, rust .rs, go .go, java .java, kotlin .kt, ruby .rb, php .php, elixir .ex .exs, swift .swift, "
    "zig .zig, typescript .ts .tsx, javascript .js .jsx .mjs .cjs, dart .dart, c# .cs, c++ .cc .cpp .hpp .h, c .c .h"
)
LANGUAGES = {name: suffixes for name, *suffixes in map(str.split, _SUFFIXES.split(", "))}
# The first that matches wins, so a phrase stands above its words.
_TERMS = {
    "idiom": r"do'?s (and|&) don'?ts|do(?! not)|(in )?(this|the) (agent )?session|from the (\w+ )?root( directory)?",
    "purpose": r"to (check|verify|ensure|catch|confirm|validate|fix|make sure|keep|avoid|(re)?generate|update)",
    "always": r"always",
    "must": r"(do not|don't|never) forget|must(?! not| never)|make sure|be sure|ensure|remember|required|mandatory",
    "instead": r"instead of|rather than|over",
    "never": r"(do |must |should )?(never|not)|don'?ts?|avoid|no|forbidden|prohibited|banned|[❌🚫⛔]",
    "before": r"before|prior to",
    "after": r"after|at the end of|when(ever)?|if|once|any ?time|(each|every) time|(for|with|on) (any|every|each)",
    "commit": r"commit(s|ting)?|push(ing)?|submit(ting)?|submission|merging"
    r"|((open|creat|mak|send|rais)\w* (a |the |any )?)?(prs?|pull requests?)",
    "done": r"done|finish(ed|ing)?|complet(e|ed|ing|ion)|finaliz(e|ing)|ready|stopping|handing (off|back)"
    r"|(end of )?(a|each|every|the|your|any) task",
    "edit": r"edit(s|ed|ing)?|chang(e|es|ed|ing)|modif(y|ied|ying|ications?)|touch(ed|ing)?",
    "run": r"(re-?)?run|running|execute|invoke",
    "use": r"uses?|using|prefer|call|calling",
    "add": r"add|adding|introduce",
    "update": r"update",
    "read": r"read",
    "pass": r"pass(es)?|succeeds?",
    "only": r"only|exclusively",
    "directly": r"directly|bare|raw|manually|by hand",
    "comma": r",",
    "and": r"and|then|&|\+",
    "or": r"n?or|/",
    "limit": r"unless|except\w*|exempt|while|during|until|but|however|otherwise|optional\w*|may|can|ok|okay|fine"
    r"|allowed|acceptable|skip\w*|without|either|alternativ\w+|ask\w*|needed|necessary|outside|specific|single",
    "elsewhere": r"anti\S*|bad|wrong|mistakes?|pitfalls?|examples?|legacy|deprecated|releas\w+|review\w*|deploy\w*"
    r"|debug\w*|troubleshoot\w*|migrat\w+|windows|macos|ci|humans?|users?",
    "part": r"(front|back)-?end|g?ui|apis?|docs?|documentation|server|client|web(site)?|mobile|database|sdk|cli|apps?"
    r"|plugins?|schemas?|new|set ?up|installation|infra\w*|benchmarks?|e2e|integration|snapshots?",
    "test": r"tests?|testing",
    "packages": r"(package|dependency) manage(r|ment)|packages?|dependenc(y|ies)|install(ing)?|manage|managing|scripts",
    "fix": r"(auto-?)?fix(es|ing)?|errors?|warnings|issues|problems",
    "chore": r"(auto-?)?(lint|format)(s|t?ing|t?ers?|t?ed)?|type[- ]?check(s|ing|er)?|check(s|ing)?|build(ing)?"
    r"|verify|verification|validate|validation|quality|style|suite|full|unit|static|analysis|regenerate|clippy",
    "language": "|".join(map(re.escape, LANGUAGES)),
    # A heading may hold these and still be about all work. In a clause they could narrow it.
    "topic": r"handling|logging|security|naming|patterns|design|architecture|stack|tech\w*|overview|(type)?safety|git"
    r"|version control|hygiene|etiquette|expectations|assurance|qa|loop|cycle|tasks|messages?|context|types?|notes?"
    r"|commands?|operations?|actions|rules?|guide(lines?)?|guidance|instructions?|conventions?|standards?|practices"
    r"|principles|boundaries|constraints|restrictions|policy|requirements|dev(elopment)?|workflows?|working|coding"
    r"|contribut(ing|ions?|ors?)|tool(s|ing)?|checklist|gates?|process|steps|environment|implementation|reminders"
    r"|details|preferences|tips|agents?|claude|ai|md|assistants?|llms?|automated|general|core|key|golden|common|quick|best"
    r"|useful|strategy|basic|additional|hard|absolute|strict|non-negotiables?|primary|standard|follow|(too )?slow|\d+",
    "filler": r"a|an|the|this|these|any|all|each|every|of|to|in|under|inside|for|with|via|as|is|are|be|that|following"
    r"|please|you(r|'re|'ve|rself)?|we|our|have|should|ever|also|here|anywhere|everything|make|making|made|work|up|it"
    r"|consider(ing)?|mark(ing)?|declar(e|ing)|code|source|files?|folders?|director(y|ies)|repo(sitory)?|project"
    r"|codebase|things|what|locally|sequence|order|start(ing)?|important|critical|essential|strictly",
}
_PARAPHRASES = {
    r"pre-(commit|pr|push) (checklist|checks|gates?|process|requirements|workflow|steps)": "before commit",
    r"definition of done|task completion( checklist)?": "before done",
    r"~~.*~~|this (folder|directory)|these files|never run all": "outside",
    r"(?<=\d) (commands?|types?|statements|calls)\b|^(note|(ai )?agents?)\b": "",
    r",? and (make sure|ensure) (it|they) pass(es)?|(?<=\d) instead$": "",
}
_WORD = re.compile(
    r"§(?P<quote>\w+)|"
    + "|".join(rf"(?P<{term}>{words})(?:(?<!\w)|(?![\w'-]))" for term, words in _TERMS.items())
    + r"|(?P<other>\w[\w'-]*|\?)"
)
_INLINE = MarkdownIt("commonmark")


def terms(clause: str) -> str:
    """Returns the terms, each with a space after it. Words that cannot change what is asked have none."""
    for phrase, meaning in _PARAPHRASES.items():
        clause = re.sub(phrase, meaning, clause)
    found = [word["quote"] or word.lastgroup for word in _WORD.finditer(clause)]
    return "".join(f"{term} " for term in found if term not in ("idiom", "filler", "language"))


def languages_in(clause: str) -> list[str]:
    return [word[0] for word in _WORD.finditer(clause) if word.lastgroup == "language"]


def pieces(markdown: str) -> list[tuple[str, bool]]:
    """Returns a line's prose, in lower case, and its quotations, each with whether it is one."""
    found = []
    for token in _INLINE.parseInline(markdown.replace("§", ""))[0].children or []:
        if token.type == "code_inline":
            found.append((token.content.strip(), True))
        elif token.type in ("text", "html_inline"):
            # The name of a package manager is no English word, so it needs no quotes.
            parts = re.split(
                rf"(?<![\w.-])({MANAGERS})(?![\w-])", token.content.lower().replace("\u2019", "'")
            )
            for place, part in enumerate(parts):
                found.append((part, place % 2 == 1))
    return found


def clauses(sentence: str) -> tuple[list[str], list[str]]:
    """Returns the parts of a sentence between its colons, and its remarks: those in brackets, and reasons."""
    # These are part of what is asked: "(not npm)", and a command as in "run the tests (`make test`)".
    sentence = re.sub(r"\(((?:not |never )?§\w+(?:(?:,| or|, or| ?/) ?§\w+)*)\)", r"\1", sentence)
    remarks = re.findall(r"\(([^()]*)\)", sentence)
    sentence, *reasons = re.split(r",? (?:because|since|so|which) ", re.sub(r"\([^()]*\)", "", sentence))
    return re.split(r":(?: |$)", sentence), remarks + reasons
