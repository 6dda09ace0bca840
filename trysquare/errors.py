"""The ways a command ends early."""

import difflib
import unicodedata
from collections.abc import Iterable


class Refusal(Exception):
    """Something the user can mend. The message says what and how, and no traceback is shown."""


class Stopped(KeyboardInterrupt):
    """A signal asked for a stop. It is no `Exception`, so nothing can record it as a run's failure."""

    def __init__(self, signal: int = 2) -> None:
        super().__init__(signal)
        self.signal = signal


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that points from a wrong word to the nearest valid one, or lists them."""
    valid = list(choices)
    for twin in valid:
        if twin != word and unicodedata.normalize("NFC", twin) == unicodedata.normalize("NFC", word):
            return f'"{twin}" looks the same, and its accents are encoded otherwise. Copy one over the other.'
    nearest = difflib.get_close_matches(word, valid, n=1)
    if nearest:
        return f'Did you mean "{nearest[0]}"?'
    return f"Choose from: {', '.join(valid)}." if valid else "None is declared."
