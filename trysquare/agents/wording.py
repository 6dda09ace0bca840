"""How an agent words its first request, for a preview to take it apart."""

import re
from dataclasses import dataclass

_NEVER = "(?!)"


@dataclass(frozen=True)
class Wording:
    """Regular expressions, in which `^` matches at each line."""

    skill_list: str = _NEVER
    """The whole passage that offers skills."""
    skill: str = _NEVER
    """One entry of that passage. Its first group is the name."""
    noise: str = _NEVER
    """What changes from one request to the next, and tells the model nothing."""

    def split(self, text: str) -> tuple[str, dict[str, str]]:
        """The instructions, and each skill's entry by its name."""
        text = re.sub(self.noise, "", text, flags=re.MULTILINE)
        listed = "\n".join(found[0] for found in re.finditer(self.skill_list, text, re.MULTILINE))
        skills = {entry[1]: entry[0].strip() for entry in re.finditer(self.skill, listed, re.MULTILINE)}
        return re.sub(self.skill_list, "", text, flags=re.MULTILINE), skills
