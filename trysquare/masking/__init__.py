"""What must not get out: secrets, a subscription's account, and the paths of the machine that measured."""

from trysquare.masking.secrets import (
    MASK,
    SHORTEST,
    Secrets,
    credentials_in,
    fingerprint,
    in_environment,
    looks_secret,
)

__all__ = ["MASK", "SHORTEST", "Secrets", "credentials_in", "fingerprint", "in_environment", "looks_secret"]
