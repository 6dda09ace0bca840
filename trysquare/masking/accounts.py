"""Who pays for a subscription. Claude Code and Codex write that into every session."""

import re
from collections.abc import Iterable, Iterator

from trysquare.masking.spellings import Spelling

MASK = b"MASKED-ACCOUNT"
_SHORTEST = 7
_FIELD = re.compile(
    rb'"(?:creator_(?:user|account)_id|chatgpt_(?:user|account)_id|(?:ownerA|a)ccountUuid'
    rb'|(?:ownerO|o)rganizationUuid)\\*": ?\\*"([\w|.-]+)'
)
_EMAIL = re.compile(rb"The user's email address is ([\w.+'-]+@[\w-]+(?:\.[\w-]+)+)")


def accounts_in(session: bytes) -> Iterator[str]:
    """What a session itself says of its account, which covers a login that no file here holds."""
    for pattern in (_FIELD, _EMAIL):
        yield from (found.decode() for found in pattern.findall(session))


def without_accounts(data: bytes, accounts: Iterable[str]) -> bytes:
    named = {each for each in accounts if len(each) >= _SHORTEST} - {MASK.decode()}
    for account in sorted(named, key=lambda each: (-len(each), each)):
        data = Spelling(account).replaced(data, MASK)
    return data
