name: recipes

on: pull_request

permissions:
  contents: read
  packages: read # for a private base, or a mirror of one

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
          fetch-depth: 0
      - uses: actions/setup-python@v7
        with:
          python-version: "3.14"
      - run: pip install --requirement ci/requirements.txt
      - uses: docker/login-action@v4
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - run: vllm-images render --check
      - run: python ci/github.py check
        env:
          SINCE: ${{ github.event.pull_request.base.sha }}
