name: drift

on:
  schedule:
    - cron: "17 6 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  report:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.14"
      - run: pip install --requirement ci/requirements.txt
      - run: python ci/github.py drift

  # This does nothing until a recipe has `ci: {follow: TAG}`.
  follow:
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      pull-requests: write
      packages: write # for a base that the lock mirrors
    steps:
      - uses: actions/checkout@v7
        with:
          token: ${{ secrets.BUMP_TOKEN || github.token }}
      - uses: actions/setup-python@v7
        with:
          python-version: "3.14"
      - run: pip install --requirement ci/requirements.txt
      - uses: docker/login-action@v4
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - run: python ci/github.py follow
        env:
          GH_TOKEN: ${{ secrets.BUMP_TOKEN || github.token }}
