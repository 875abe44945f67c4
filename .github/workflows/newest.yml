# Runs every test that `make test` leaves out. Those of the newest release of vLLM have a job of
# their own, which fails when `check` or the dry start no longer follows it.
name: newest

on:
  schedule:
    - cron: "47 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  newest:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v3
      - name: Make room for vLLM and its dependencies
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: sudo --preserve-env env "PATH=$PATH" ci/with-engine.sh make test-vllm ARGS="-k latest"

  others:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix: # each part must fit a runner's disk
        tests:
          - --ignore tests/vllm
          - tests/vllm/test_chips.py tests/vllm/test_dry_start.py tests/vllm/test_memory.py
          - tests/vllm/test_launcher.py tests/vllm/test_oracle.py tests/vllm/test_start.py
          - tests/vllm/test_patches.py tests/vllm/test_resolving.py
          - tests/vllm/test_chat.py tests/vllm/test_serving.py
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
          fetch-depth: 0 # the tests install earlier releases from the history
      - uses: mamba-org/setup-micromamba@v3
      - name: Make room for vLLM and its dependencies
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: sudo --preserve-env env "PATH=$PATH" ci/with-engine.sh make test-vllm ARGS="$TESTS"
        env:
          TESTS: ${{ matrix.tests }} -k 'not latest'
