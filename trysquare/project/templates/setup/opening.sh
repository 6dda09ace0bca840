#!/bin/sh
# Installs what the tests need. It runs in a fresh copy of the repository, at each task's starting commit.
set -e

# What it installs is no part of the agent's work.
ignore() { mkdir -p .git/info && printf '%s\n' "$@" >> .git/info/exclude; }

# Runs an installer with the options in $1, which keep it to the releases of the commit's day. Where that fails, as
# with an index that has no dates, it takes today's. trysquare shows the lines that start with its name.
dated() {
  dates=$1 && shift
  if why=$("$@" $dates 2>&1); then return; fi
  "$@"
  printf "trysquare: commit %s has today's dependencies, since those of its day failed to install: %s\n" \
    "$(git log -1 --format='%h (%cs)')" "$(printf %s "$why" | tr '\n' ' ')" >&2
}
