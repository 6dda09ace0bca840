# Fails a pull request unless the agent is no worse with it. `trysquare ci --help` explains the steps.
name: Agent gate
on:
  pull_request: # Never pull_request_target, which would give the key to a fork.
    branches: [@BRANCH@]
    types: [opened, reopened, synchronize, ready_for_review, labeled]
    # Each match costs a measurement. Keep your own agent's files, and add those that they import.
    paths: ["**/AGENTS.md", "**/AGENTS.override.md", "**/CLAUDE.md", "**/.agents/**", "**/.claude/**",
      "**/.codex/**", ".pi/**", ".mcp.json", @NOT_EXPERIMENTS@]
  workflow_dispatch: # Measures the baseline, if the scenario has one.
    inputs:
      renew: { type: boolean, description: Measure the baseline again even if it stands }
permissions: { contents: read, pull-requests: write, actions: write } # To comment, and to ask for a baseline.
concurrency: agent-gate-${{ github.event.number || 'baseline' }} # A push waits, and takes over the paid runs.

env:
  TRYSQUARE: "@REQUIREMENT@" # What pip installs: a git+https URL of trysquare, or a wheel in this repository.
  EXPERIMENTS: @EXPERIMENTS@ # Always taken from the base branch.
  SCENARIO: gate/pull-request.toml # In EXPERIMENTS. It holds the budget.
  LABEL: measure-agent # A draft gets only the free preview, unless it has this label.
  ALLOW: "" # Add "undecided" to fail only on established harm, or "simulated" to rehearse.

jobs:
  gate:
    runs-on: ubuntu-24.04
    steps:
      - if: github.event.pull_request && github.event.pull_request.head.repo.full_name != github.repository
        run: echo "A fork gets no key. Review it, then push it to a branch here." | tee "$GITHUB_STEP_SUMMARY"; exit 1
      - uses: actions/checkout@v7
        with: { fetch-depth: 0, persist-credentials: false } # Tasks start from old commits.
      - uses: actions/setup-python@v7
        with: { python-version: "3.13" }
      - uses: actions/setup-node@v7
        with: { node-version: 24, package-manager-cache: false }
@PACKAGE_MANAGER@
      - name: Install trysquare and its sandbox
        run: |
          git switch -q --detach "HEAD${GITHUB_BASE_REF:+^1}" # A wheel is the base's, not the pull request's.
          pip install "${TRYSQUARE:?set TRYSQUARE at the top of this workflow}"
          sudo apt-get update -qq && sudo apt-get install -y -qq bubblewrap
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0 # bubblewrap needs user namespaces.
      - uses: actions/cache/restore@v5
        id: cache
        with:
          path: ${{ runner.temp }}/gate/runs
          key: agent-gate-${{ github.event.number || 'baseline' }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: agent-gate-${{ github.event.number || 'baseline' }}-
      - run: trysquare ci preview
        env: { GITHUB_TOKEN: "${{ github.token }}" }
      - run: exec trysquare ci measure
        timeout-minutes: 330 # GitHub ends a job at 360, and the runs must be kept before that.
        env: # This step alone has a key. Keep the one that your provider reads.
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
      - uses: actions/cache/save@v5
        if: always() && steps.cache.outcome == 'success'
        with: { path: "${{ runner.temp }}/gate/runs", key: "${{ steps.cache.outputs.cache-primary-key }}" }
      - run: trysquare ci report
        if: always() && steps.cache.outcome == 'success'
        env: { GITHUB_TOKEN: "${{ github.token }}" }
      - uses: actions/upload-artifact@v7
        if: always() && steps.cache.outcome == 'success'
        with: { name: "agent-gate-${{ github.event.number || 'baseline' }}", path: "${{ runner.temp }}/gate",
          include-hidden-files: true, overwrite: true, if-no-files-found: ignore }
