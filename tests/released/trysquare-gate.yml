# Measures the agent with a pull request's set-up and with the main branch's, and fails unless it is no worse.
# Before it can pass: name a real model in the scenario, and add its key to the repository's Actions secrets.
name: Agent gate

# Never pull_request_target, which would give the key to a fork.
on:
  pull_request:
    branches: ["main"]
    # Each match costs a measurement. Keep your own agent's files, and add those that they import.
    paths:
      - "**/AGENTS.md"
      - "**/AGENTS.override.md"
      - "**/CLAUDE.md"
      - "**/.agents/**"
      - "**/.claude/**"
      - "**/.codex/**"
      - ".pi/**"
      - ".mcp.json"
      - "!experiments/**"

permissions:
  contents: read

# A new push waits, and takes over the runs that are already paid for.
concurrency:
  group: agent-gate-${{ github.event.pull_request.number }}
  cancel-in-progress: false

env:
  # What pip installs: a git+https URL of trysquare, or a wheel in this repository.
  TRYSQUARE: ""
  EXPERIMENTS: "experiments"
  SCENARIO: gate/pull-request.toml # In EXPERIMENTS. It holds the budget.
  CELL: pr
  # With "no", both cells are measured together whenever one has changed, at twice the price.
  REUSE_REFERENCE: "yes"
  # Add "undecided" to fail only on established harm, or "simulated" to rehearse.
  ALLOW: ""

defaults:
  run:
    shell: bash

jobs:
  gate:
    runs-on: ubuntu-24.04
    steps:
      # It fails, since a skipped job would count as passed.
      - name: Refuse a fork
        if: github.event.pull_request.head.repo.full_name != github.repository
        run: |
          echo "A fork gets no key, so nothing was measured. Review the change, then push it to a branch here." |
            tee -a "$GITHUB_STEP_SUMMARY"
          exit 1

      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # Tasks start from old commits.
          persist-credentials: false

      # HEAD is the pull request merged into its base, so the two cells differ by the pull request alone.
      - name: Take the experiment from the base
        run: |
          git update-ref "refs/remotes/origin/$GITHUB_BASE_REF" HEAD^1
          if ! git cat-file -e "HEAD^1:$EXPERIMENTS/$SCENARIO"; then
            echo "The base branch has no such scenario. Merge the scenario first." | tee -a "$GITHUB_STEP_SUMMARY"
            exit 1
          fi
          if ! git --literal-pathspecs diff --quiet HEAD^1 -- "$EXPERIMENTS"; then
            printf '%s\n\n' "This pull request edits the experiments. The base's scenario and budget were used." \
              >> "$GITHUB_STEP_SUMMARY"
            git --literal-pathspecs restore --source HEAD^1 --staged --worktree -- "$EXPERIMENTS"
          fi

      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - uses: actions/setup-node@v4
        with:
          node-version: 24
      # Install here whatever else your setup script and your tests need.

      - name: Install trysquare
        run: pip install "${TRYSQUARE:?set TRYSQUARE at the top of this workflow}"

      - name: Install the sandbox
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq bubblewrap
          # Ubuntu otherwise forbids the user namespaces that bubblewrap needs.
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0

      - name: Restore this pull request's earlier runs
        uses: actions/cache/restore@v4
        with:
          path: ${{ runner.temp }}/gate/runs
          key: agent-gate-${{ github.event.pull_request.number }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: agent-gate-${{ github.event.pull_request.number }}-

      - name: Measure
        id: measure
        timeout-minutes: 330 # GitHub ends a job at 360, and the runs must be kept before that.
        env:
          # This step alone has a key. Keep the one that your provider reads.
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: |
          scenario="$EXPERIMENTS/$SCENARIO"
          runs="$RUNNER_TEMP/gate/runs"
          mkdir -p "$runs"
          mv "$runs" "$RUNNER_TEMP/restored"
          mkdir "$runs"
          log="$RUNNER_TEMP/gate/measure.log"

          trysquare run "$scenario" -o "$runs" --dry-run > "$log" 2>&1 || { cat "$log"; exit 1; }
          matrix=$(basename "$(sed -n 's/^matrix: //p' "$log")")
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"

          # A dry run refuses results that are no longer those of the cell's files, or of this machine's set-up.
          reuse() {
            plan=$(trysquare run "$scenario" -o "$1" "$2" --dry-run 2>&1) || return 1
            found="$1/$(basename "$(sed -n 's/^matrix: //p' <<< "$plan")")"
            [ -d "$found" ] || return 1
            cp -a "$found" "$runs/$matrix" || exit
            mode=$2
          }
          committed=$(dirname "$scenario")
          mode=--resume
          if ! reuse "$RUNNER_TEMP/restored" --resume && [ "$REUSE_REFERENCE" = yes ]; then
            reuse "$committed" --resume ||
              reuse "$RUNNER_TEMP/restored" --overwrite="$CELL" ||
              reuse "$committed" --overwrite="$CELL" ||
              echo "No earlier runs can be reused, so both cells are measured."
          fi
          trysquare run "$scenario" -o "$runs" "$mode" --until-complete 2>&1 | tee "$log"

      - name: Keep the runs for the next push
        if: always() && steps.measure.outputs.matrix
        uses: actions/cache/save@v4
        with:
          path: ${{ runner.temp }}/gate/runs
          key: agent-gate-${{ github.event.pull_request.number }}-${{ github.run_id }}-${{ github.run_attempt }}

      - name: Say why there is no decision
        if: failure() && steps.measure.outcome == 'failure'
        run: |
          printf '### The measurement did not finish\n\n' >> "$GITHUB_STEP_SUMMARY"
          tail -n 12 "$RUNNER_TEMP/gate/measure.log" | sed 's/^/    /' >> "$GITHUB_STEP_SUMMARY"

      # It exits 0 for no worse, 3 for worse, 4 for undecided, and 1 for a refusal.
      - name: Decide
        working-directory: ${{ runner.temp }}/gate
        env:
          MATRIX: ${{ steps.measure.outputs.matrix }}
        run: |
          flags=(--scenario "$GITHUB_WORKSPACE/$EXPERIMENTS/$SCENARIO" --cell="$CELL" --format markdown)
          for allowed in $ALLOW; do flags+=(--allow "$allowed"); done
          status=0
          trysquare gate "runs/$MATRIX" "${flags[@]}" > gate.md 2> "$RUNNER_TEMP/refusal" || status=$?
          [ -s gate.md ] || sed 's/^/    /' "$RUNNER_TEMP/refusal" > gate.md
          cat "$RUNNER_TEMP/refusal" >&2
          tee -a "$GITHUB_STEP_SUMMARY" < gate.md
          exit "$status"

      - name: Build the site
        if: always() && steps.measure.outputs.matrix
        working-directory: ${{ runner.temp }}/gate
        run: trysquare site runs --out site

      - name: Keep the site and the runs
        if: always() && steps.measure.outputs.matrix
        uses: actions/upload-artifact@v4
        with:
          name: agent-gate-${{ github.run_attempt }}
          path: ${{ runner.temp }}/gate
          include-hidden-files: true # A cell's inputs hold folders such as .claude.
