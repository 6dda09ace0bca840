"""A repository of a realistic size."""

from tests.lab import Lab, git


def grow(lab: Lab, files: int) -> None:
    """Adds modules of 2 kB to the lab's repository, which has one file."""
    lab.commit({f"src/p{n // 50}/m{n}.py": f"# Module {n}\n" + "value = 1\n" * 200 for n in range(files - 1)})
    git(lab.repo, "gc", "-q")
