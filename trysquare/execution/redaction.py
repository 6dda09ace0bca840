"""What a job takes out of its files and messages, for an archive that others will read."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from trysquare.agents import install
from trysquare.agents.registry import known_accounts
from trysquare.archive.files import encode
from trysquare.execution.context import JobContext
from trysquare.masking import MASK, Secrets
from trysquare.masking.accounts import accounts_in, without_accounts
from trysquare.masking.places import CACHE, PROJECT, WORKDIR, Places


@dataclass(frozen=True)
class Redaction:
    secrets: Secrets
    accounts: list[str]
    places: Places

    @classmethod
    def here(cls, context: JobContext, arm: str, seen_in: Iterable[bytes] = ()) -> Self:
        """`seen_in` are files that may name an account that no login here does."""
        accounts = [*known_accounts(), *(account for data in seen_in for account in accounts_in(data))]
        return cls(context.secrets(arm), accounts, _places(context))

    def file(self, data: bytes) -> bytes:
        return without_accounts(self.secrets.mask(data), self.accounts)

    def message(self, text: str) -> str:
        """Whoever wrote it may have cut what it quotes, so even a piece of a secret is masked."""
        return without_accounts(encode(self.secrets.mask_message(text)), self.accounts).decode()


def shows_a_mask(*contents: bytes) -> bool:
    """Logs are masked before they are read, so the mask is all that tells."""
    return any(MASK.encode() in data for data in contents)


def _places(context: JobContext) -> Places:
    roots = (each.root for each in context.workload.validators.values() if each.mode == "script")
    outside = {root: "$VALIDATOR" for root in roots if not root.is_relative_to(Path.cwd())}
    return Places.here({**outside, Path.cwd(): PROJECT, install.cache(): CACHE, context.workdir: WORKDIR})
