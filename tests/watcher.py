"""A launch whose agents wait for the file `go`, and `trysquare watch` beside it."""

import os
import subprocess
import sys
from contextlib import contextmanager

from tests.lab import wait_until


@contextmanager
def held_launch(lab, **variables):
    with lab.start(env=os.environ | variables) as launch:
        try:
            wait_until(lambda: any(lab.output.glob("*/.pending/live.json")))
            yield launch
        finally:
            (lab.root / "go").touch()
            launch.communicate(timeout=60)


class Watcher:
    def __init__(self, lab):
        self._log = lab.root / "watch.log"
        with self._log.open("w") as log:
            argv = [sys.executable, "-m", "trysquare", "watch", lab.matrix]
            self.process = subprocess.Popen(argv, stdout=log, stderr=log)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def text(self):
        return self._log.read_text()

    def wait_for(self, text):
        wait_until(lambda: text in self.text or self.process.poll() is not None)
        assert text in self.text
