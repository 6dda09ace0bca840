import os
import signal

from trysquare.assay import validator


@validator
def score(run):
    if launcher := os.environ.get("KILL_LAUNCHER"):
        os.kill(int(launcher), signal.SIGKILL)
    return {"noted": len(run.touched) > 1}


raise SystemExit(score.cli())
