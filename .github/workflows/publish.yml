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
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
          fetch-depth: 0
      - uses: actions/setup-python@v7
        with:
          python-version: "3.14"
      - run: pip install --requirement ci/requirements.txt
      # The tags are as the last run left them only if it passed. If not, every target is due.
      - if: github.event_name == 'push' && github.ref_type == 'branch'
        run: |
          since=$(gh run list --workflow publish.yml --status completed --limit 1 \
            --json conclusion,headSha --jq '.[] | select(.conclusion == "success") | .headSha')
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
      id-token: write
      attestations: write
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.14"
      - run: pip install --requirement ci/requirements.txt
      - uses: docker/login-action@v4
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - id: publish
        run: python ci/github.py publish
        env:
          ENTRY: ${{ toJSON(matrix) }}
          HF_TOKEN: ${{ matrix.verify && secrets.HF_TOKEN || '' }}
      # A private repository can attest only on GitHub Enterprise Cloud; there, set the variable ATTEST.
      - if: >-
          !cancelled() && steps.publish.outputs.digest
          && (github.event.repository.visibility == 'public' || vars.ATTEST)
        uses: actions/attest-build-provenance@v4
        with:
          subject-name: ${{ steps.publish.outputs.name }}
          subject-digest: ${{ steps.publish.outputs.digest }}
          push-to-registry: true

  summary:
    needs: [plan, publish]
    if: ${{ !cancelled() && needs.plan.outputs.any == 'true' }}
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: read
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.14"
      - run: pip install --requirement ci/requirements.txt
      - uses: docker/login-action@v4
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - run: python ci/github.py published
