# Fails when `check` or the dry start no longer follows the newest release of vLLM.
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
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Make room for vLLM and its dependencies
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: make test-vllm ARGS="-k latest"
