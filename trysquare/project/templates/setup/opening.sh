#!/bin/sh
# Installs what the tests need. It runs in a fresh copy of the repository, at each task's starting commit.
set -e

# What it installs is no part of the agent's work.
ignore() { mkdir -p .git/info && printf '%s\n' "$@" >> .git/info/exclude; }
