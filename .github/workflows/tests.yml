name: tests

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
          fetch-depth: 0 # the tests install the first release from the history
      - uses: mamba-org/setup-micromamba@v3
      - run: sudo --preserve-env env "PATH=$PATH" bash .ci/run
