ignore /.venv/ /.package-manager/ '*.egg-info/' __pycache__/
export VIRTUAL_ENV="$PWD/.venv" UV_PROJECT_ENVIRONMENT="$PWD/.venv" UV_COMPILE_BYTECODE=1

# uv does not read pip's settings, and would look for private packages on the public index alone.
use_the_indexes_of_pip() {
  settings=$(python3 -m pip config list 2> /dev/null || true)
  setting() { printf '%s\n' "$settings" | sed -n "s/^[a-z]*\.$1='\(.*\)'/\1/p" | tail -n 1 | sed 's/\\n/ /g'; }
  index=${UV_INDEX_URL:-${PIP_INDEX_URL:-$(setting index-url)}}
  more=${UV_EXTRA_INDEX_URL:-${PIP_EXTRA_INDEX_URL:-$(setting extra-index-url)}}
  if [ -n "$index" ] && [ -z "$UV_DEFAULT_INDEX" ]; then export UV_INDEX_URL="$index"; fi
  # pip takes the best release of all its indexes.
  if [ "$more" != "$UV_EXTRA_INDEX_URL" ]; then export UV_EXTRA_INDEX_URL="$more" UV_INDEX_STRATEGY=unsafe-best-match; fi
}

if ! uv=$(command -v uv); then
  python3 -m venv .package-manager/pip
  .package-manager/pip/bin/pip install --quiet --no-compile --target .package-manager/uv uv
  use_the_indexes_of_pip
  export UV_SYSTEM_CERTS=1 # As pip does.
  rm -r .package-manager/pip
  uv="$PWD/.package-manager/uv/bin/uv"
fi
# In a copy of this tree, a plain `uv run` would build the project again, which needs the network.
if [ ! -f .package-manager/bin/uv ]; then
  mkdir -p .package-manager/bin
  printf '#!/bin/sh\n[ "$1" != run ] || export UV_NO_SYNC=1\nexec "%s" "$@"\n' "$uv" > .package-manager/bin/uv
  chmod +x .package-manager/bin/uv
fi
PATH="$PWD/.package-manager/bin:$PATH"

# The dependency groups and extras to install, of those that the commit has.
wanted="test tests testing dev"
has_table() { grep -Eqs "^\[($1)\]" pyproject.toml; }
has_key() { [ -f pyproject.toml ] && sed -En "/^\[($1)\]/,/^\[/p" pyproject.toml | grep -q "^$2 *="; }
# If a run adds a dependency, this script runs again on its tree, in the sandbox.
was_edited() { ! git diff --quiet HEAD -- '*pyproject.toml'; }

uv_at_the_commit() {
  dates="--exclude-newer=$(git log -1 --format=%cI)"
  if [ "$(git log -1 --format=%ct)" -lt 1688169600 ]; then
    # Before July 2023, these tools did not work on a recent Python.
    for tool in setuptools wheel pytest py; do dates="$dates --exclude-newer-package=$tool=2023-07-01"; done
  fi
  dated "$dates" uv "$@"
}

install_with_uv() {
  if [ ! -f uv.lock ]; then
    ignore /uv.lock
    uv_at_the_commit lock --quiet
  elif was_edited; then
    uv lock --quiet
  fi
  set -- --frozen --all-packages
  for name in $wanted; do
    for option in "--group=$name" "--extra=$name"; do
      if uv export "$@" "$option" > /dev/null 2>&1; then set -- "$@" "$option"; fi
    done
  done
  uv sync --quiet "$@"
}

install_with_poetry() {
  if [ ! -f poetry.lock ]; then
    ignore /poetry.lock
    export POETRY_SOLVER_MIN_RELEASE_AGE=$((($(date +%s) - $(git log -1 --format=%ct)) / 86400))
  fi
  set -- install --no-interaction --compile
  for name in $wanted; do
    if has_table "tool.poetry.group.$name" || has_key dependency-groups "$name"; then set -- "$@" --with "$name"; fi
    if has_key 'project.optional-dependencies|tool.poetry.extras' "$name"; then set -- "$@" --extras "$name"; fi
  done
  [ -d .venv ] || uv venv --quiet .venv
  command -v poetry > /dev/null || poetry() { uv tool run poetry "$@"; }
  if was_edited; then poetry lock --no-interaction; fi
  poetry "$@"
}

install_with_no_lock_file() {
  use_the_indexes_of_pip
  [ -d .venv ] || uv venv --quiet --seed .venv
  for file in requirements.txt requirements[-_/]dev.txt requirements[-_/]test*.txt \
    dev[-_/]requirements.txt test*[-_/]requirements.txt; do
    if [ -f "$file" ]; then uv_at_the_commit pip install --quiet -r "$file"; fi
  done
  set -- pytest
  for name in $wanted; do
    if has_key dependency-groups "$name"; then set -- "$@" --group "$name"; fi
  done
  if [ -f setup.py ] || has_table build-system; then
    # Editable, so that the tests import the code that the agent changed.
    set -- "$@" --editable ".[$(echo "$wanted" | tr ' ' ,)]"
  elif has_table project; then
    set -- "$@" -r pyproject.toml
    for name in $wanted; do
      if has_key project.optional-dependencies "$name"; then set -- "$@" --extra "$name"; fi
    done
  fi
  uv_at_the_commit pip install --quiet "$@"
}

# Each commit is installed by its own files: an older one may be from before a change of package manager.
if [ -f uv.lock ]; then install_with_uv
elif [ -f poetry.lock ] || has_table 'tool.poetry|tool.poetry.dependencies'; then install_with_poetry
elif has_table tool.uv.workspace || { has_table project && has_table tool.uv; }; then install_with_uv
else install_with_no_lock_file
fi
[ -x .venv/bin/pytest ] || uv pip install --quiet pytest
