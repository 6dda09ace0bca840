# The Measure step of the gate's workflow, as an earlier release wrote it into projects.
scenario="$EXPERIMENTS/$SCENARIO"
runs="$RUNNER_TEMP/gate/runs"
mkdir -p "$runs"
mv "$runs" "$RUNNER_TEMP/earlier"
mkdir "$runs"
log="$RUNNER_TEMP/gate/measure.log"

trysquare run "$scenario" -o "$runs" --dry-run > "$log" 2>&1 || { cat "$log"; exit 1; }
matrix=$(basename "$(sed -n 's/^matrix: //p' "$log")")
echo "matrix=$matrix" >> "$GITHUB_OUTPUT"

# A dry run refuses results that are no longer those of the cell's files, or of this machine's set-up.
reuse() {
  [ -d "$1/$matrix" ] && trysquare run "$scenario" -o "$1" "$2" --dry-run > /dev/null 2>&1 || return 1
  cp -a "$1/$matrix" "$runs/" || exit
  mode=$2
}
committed=$(dirname "$scenario")
mode=--resume
if ! reuse "$RUNNER_TEMP/earlier" --resume && [ "$REUSE_REFERENCE" = yes ]; then
  reuse "$committed" --resume ||
    reuse "$RUNNER_TEMP/earlier" --overwrite="$CELL" ||
    reuse "$committed" --overwrite="$CELL" ||
    echo "No earlier runs can be reused, so both cells are measured."
fi
trysquare run "$scenario" -o "$runs" "$mode" --until-complete 2>&1 | tee "$log"
