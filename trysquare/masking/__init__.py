"""What must not get out: secrets, a subscription's account, and the paths of the machine that measured."""

from trysquare.masking.recognise import credentials_in, in_environment, looks_secret
from trysquare.masking.secrets import MASK, SHORTEST, Secrets, fingerprint

__all__ = ["MASK", "SHORTEST", "Secrets", "credentials_in", "fingerprint", "in_environment", "looks_secret"]
