"""The ceilings past which trysquare refuses, and the floors of a verdict. The manual quotes them."""

MIB = 1024 * 1024

CELLS = 500
GRID = 10_000
CONFIDENCE_LEVEL = 0.95
FEWEST_TASKS = 10
TASKS = 1_000
AGENT_FILES = 2_000
REPETITIONS = 10_000
RUNS = 100_000
CONCURRENCY = 512
ATTEMPTS = 100
TIMEOUT = 7 * 24 * 3600
FEWEST_DRAWS = 100
DRAWS = 1_000_000
# Both leave room under what the system, git and a validator's recursive walk can take.
PATH_BYTES = 2_048
PATH_DEPTH = 200

INPUT = 16 * MIB
STREAM = 512 * MIB
LINE = 16 * MIB
# Both stay under the 100 MB that git hosts accept for one file.
SESSION = 64 * MIB
PATCH = 64 * MIB
VALIDATOR_OUTPUT = 8 * MIB
TEST_OUTPUT = 128 * MIB
SPARE_SET_UPS = 8192 * MIB


def exceeded(what: str, limit: int) -> str:
    return f"{what} is over the limit of {limit // MIB} MiB"
