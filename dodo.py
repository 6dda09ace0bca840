import sys

from trysquare.tasks import tasks

globals().update(tasks())


def task_bench() -> dict[str, object]:
    """Time trysquare against its baselines. It needs the dev extra, and takes about 25 minutes."""
    return {"actions": [[sys.executable, "-m", "benchmarks"]]}


def task_docs() -> dict[str, object]:
    """Write the manual's reference tables again from the code."""
    return {"actions": [[sys.executable, "docs/generate.py"]]}
