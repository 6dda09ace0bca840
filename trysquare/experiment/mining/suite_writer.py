"""Adding tasks to a suite's file. What it already holds stays, byte for byte."""

import re
from collections.abc import Sequence
from pathlib import Path

import tomli_w

from trysquare.archive.files import write
from trysquare.errors import Refusal
from trysquare.experiment.mining.candidates import Candidate
from trysquare.experiment.mining.prompts import Prompt
from trysquare.scenario.schema import SuiteFile
from trysquare.scenario.suite import read_suite
from trysquare.scenario.tables import parse_table
from trysquare.text import read_text

_HEADER = b"""\
# Tasks from the repository's history. `trysquare mine` only adds to this file, so edit it freely.
# A task that you delete is found again. One that you comment out stays out.
"""
_COMMENTED_SOLUTION = re.compile(r"""^[ \t]*#+ *solution *= *["']([0-9a-f]+)""", re.M)


class SuiteWriter:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.tasks = read_suite(path)

    def commented_out(self) -> set[str]:
        """The solutions of the tasks that the user has set aside."""
        return set(_COMMENTED_SOLUTION.findall(read_text(self.path))) if self.path.exists() else set()

    def add(
        self, name: str, candidate: Candidate, prompt: Prompt, flags: Sequence[str], offered: Sequence[str]
    ) -> None:
        """The lines that are `offered` for the prompt go above it, as comments."""
        table = {"etalon": candidate.etalon, "solution": candidate.solution, "prompt_from": prompt.origin}
        about = tomli_w.dumps({"tasks": {name: table | ({"flags": flags} if flags else {})}})
        if offered:
            about += "# Lines to add to the prompt:\n"
            # Escaped, so that they can be pasted between the prompt's quotes.
            about += (
                "".join(f"#   {line}\n" for line in offered).replace("\\", "\\\\").replace('"""', '""\\"')
            )
        # As `text`, since a bare prompt such as "setup.py" would be read as the name of a file.
        asked = tomli_w.dumps({"text": f"{prompt.text}\n"}, multiline_strings=True)
        # Read again, since the user may be editing prompts while more tasks are found.
        before = self.path.read_bytes() if self.path.exists() else _HEADER
        after = before + f"\n{about}prompt.{asked}".encode()
        try:
            self.tasks = parse_table(after.decode("utf-8-sig"), self.path, SuiteFile).tasks
        except Refusal as refusal:
            raise Refusal(
                f"{refusal}\nThe task {name} was not added. Write each task as a [tasks.<name>] table."
            ) from None
        write(self.path.resolve(), after)
