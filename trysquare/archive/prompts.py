"""Goes once its last importer has moved."""

from trysquare.archive.inputs import keep_prompt_labels, prompt_label_of
from trysquare.archive.records import PromptLabel

__all__ = ["PromptLabel", "keep_prompt_labels", "prompt_label_of"]
