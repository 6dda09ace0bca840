"""What a patch holds where no search for text would see it: git compresses a binary file's content."""

import base64
import re
import zlib
from contextlib import suppress

from trysquare import limits
from trysquare.masking.secrets import MASK

_BINARY_HUNK = rb"(?:literal|delta) \d+\n((?:[A-Za-z]\S+\n)+)\n"


def binary_content(patch: bytes) -> bytes:
    content = []
    for hunk in re.findall(b"(?m)^" + _BINARY_HUNK, patch) if b"GIT binary patch" in patch else ():
        with suppress(ValueError, zlib.error):
            # Each line starts with its length.
            packed = base64.b85decode(b"".join(line[1:] for line in hunk.split()))
            content.append(zlib.decompressobj().decompress(packed, 4 * limits.PATCH))
    return b"\n".join(content)


def without_old_content(patch: bytes) -> bytes:
    """Drops the hunk that would undo each binary change. Git applies a patch without it."""
    return re.sub(b"(?m)(^GIT binary patch\n%s)%s" % (_BINARY_HUNK, _BINARY_HUNK), rb"\1", patch)


def adds_a_mask(patch: bytes) -> bool:
    mask = MASK.encode()
    return bool(re.search(rb"(?m)^\+.*" + mask, patch)) or mask in binary_content(patch)
