import os

import pytest

from tests.conftest import program


@pytest.fixture
def sandboxed(lab):
    """One cell in a closed sandbox that has the operator's programs."""
    program("bwrap")
    lab.config["isolation"] = {"backend": "bwrap", "network": "provider", "toolchain": "path"}
    lab.one_cell()
    return lab


def put_on_path(*folders):
    os.environ["PATH"] = os.pathsep.join([*map(str, folders), os.environ["PATH"]])


def printing(text):
    return f"#!/bin/sh\necho {text}\n"


def printed_by(lab, script):
    """The lines that an agent prints when it runs a shell script."""
    lab.agent(f"{{\n{script}\n}} > printed.txt 2>&1")
    lab.run()
    patch = (lab.run_folder() / "diff.patch").read_text()
    return [line[1:] for line in patch.splitlines() if line.startswith("+") and not line.startswith("+++")]
