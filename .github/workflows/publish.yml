name: publish

on:
  push:
    branches: [main]
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

# One at a time, so that an older run cannot move a tag after a newer one.
concurrency: publish

jobs:
  plan:
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      actions: read
    outputs:
      matrix: ${{ steps.matrix.outputs.matrix }}
      any: ${{ steps.matrix.outputs.any }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.14"
      - run: pip install --requirement ci/requirements.txt
      # Since the last run that passed, not the last push: a failed or skipped run loses nothing.
      - if: github.event_name == 'push' && github.ref_type == 'branch'
        run: |
          since=$(gh run list --workflow publish.yml --branch "$GITHUB_REF_NAME" --status success \
            --limit 1 --json headSha --jq '.[0].headSha // ""')
          echo "SINCE=$since" >> "$GITHUB_ENV"
        env:
          GH_TOKEN: ${{ github.token }}
      - id: matrix
        run: python ci/github.py matrix

  publish:
    name: ${{ matrix.target }}
    needs: plan
    if: needs.plan.outputs.any == 'true'
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.14"
      - run: pip install --requirement ci/requirements.txt
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - run: python ci/github.py publish
        env:
          ENTRY: ${{ toJSON(matrix) }}
          HF_TOKEN: ${{ matrix.verify && secrets.HF_TOKEN || '' }}
