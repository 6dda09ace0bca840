#!/bin/sh
# Prepares each run's copy of the repository. If the tasks need its dependencies, install them here.
set -eu
@REMOVAL@
