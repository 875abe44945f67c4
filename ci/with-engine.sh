#!/usr/bin/env bash
# ci/with-engine.sh COMMAND...: install the tools, then run a command with them and a private
# engine. A test that would be skipped for lack of either fails instead.
set -euo pipefail
here=$(dirname "$0")
tools=${VLLM_IMAGES_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/vllm-images-tests}/tools

bash "$here/install-tools.sh" "$tools"
PATH="$PATH:$tools/bin" REQUIRE_ENGINE=1 exec bash "$here/engine.sh" "$@"
