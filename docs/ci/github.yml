# Save as .github/workflows/review.yml. Set PLUGIN, and add the secret ANTHROPIC_API_KEY.
name: review

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: review-${{ github.ref }}

env:
  # A path in this repository, or a git URL pinned to a commit.
  PLUGIN: git+https://example.com/YOUR-COPY/pytest-dynworkflow@COMMIT

jobs:
  review:
    # A pull request can change the workflow file, which is Python. Forks therefore get no run,
    # and Dependabot's pull requests get no secret. Never use pull_request_target here.
    if: >-
      github.event_name != 'pull_request' ||
      (github.event.pull_request.head.repo.full_name == github.repository &&
       github.actor != 'dependabot[bot]')
    runs-on: ubuntu-latest
    timeout-minutes: 45
    permissions:
      actions: read
      contents: read
      security-events: write
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # --wf-since needs the base commit
          persist-credentials: false # an agent can read .git/config

      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"

      - uses: actions/setup-node@v6
        with:
          node-version: 24

      - name: Install the plugin and the agent
        run: |
          python -m pip install "$PLUGIN"
          npm install --global @anthropic-ai/claude-code

      - name: Restore the journal
        uses: actions/cache/restore@v5
        with:
          path: .pytest_cache/d/dynworkflow
          key: dynworkflow-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: dynworkflow-

      - name: Review
        timeout-minutes: 35 # leaves time for the steps below
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          # Empty on a push, which reviews everything and replays what still holds.
          BASE: ${{ github.event.pull_request.base.sha }}
        run: >-
          exec pytest workflows/review_codebase.py -n 8 --wf-agent claude
          --confcutdir=workflows -o addopts=
          --wf-max-cost 10 --wf-max-calls 300 ${BASE:+--wf-since "$BASE"}

      - name: Save the journal, also when red
        if: always()
        uses: actions/cache/save@v5
        with:
          path: .pytest_cache/d/dynworkflow
          key: dynworkflow-${{ github.run_id }}-${{ github.run_attempt }}

      - name: Upload the report
        if: always()
        uses: actions/upload-artifact@v6
        with:
          name: review-${{ github.run_attempt }}
          path: .dynamic-workflows/runs/review_codebase
          include-hidden-files: true
          retention-days: 14

      - name: Upload findings to code scanning
        if: always() && hashFiles('.dynamic-workflows/runs/review_codebase/report.sarif') != ''
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: .dynamic-workflows/runs/review_codebase/report.sarif
