# Builds the results website from the archive in git, and deploys it. It measures nothing and needs no key.
# The site holds every prompt, diff and session. Anyone can read GitHub Pages, even when the repository is private,
# unless an Enterprise Cloud organization restricts them. So this runs only when a person starts it.
# First set TRYSQUARE below and, in the repository's settings, set Pages > Source to "GitHub Actions".
name: Results website

on:
  workflow_dispatch:
    inputs:
      publish:
        description: Make every prompt, diff and session public, in place of whatever this repository's Pages hold
        type: boolean
        default: false

permissions:
  contents: read
  pages: write
  id-token: write

concurrency: pages

env:
  # What pip installs: a git+https URL of trysquare, or a wheel in this repository.
  TRYSQUARE: "@REQUIREMENT@"

jobs:
  deploy:
    if: inputs.publish
    runs-on: ubuntu-latest
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # Each matrix's page lists the history of its measures.
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - uses: actions/setup-node@v7
        with:
          node-version: 24
          package-manager-cache: false
      - run: pip install "${TRYSQUARE:?set TRYSQUARE at the top of this workflow}"
      - run: npm install --global @earendil-works/pi-coding-agent@1.10.0 # It renders the session pages.
      - run: doit site
      - uses: actions/upload-pages-artifact@v5
        with:
          path: site/_build/html
      - id: deployment
        uses: actions/deploy-pages@v5
