#!/usr/bin/env bash
# ci/with-engine.sh COMMAND...: install the tools, then run a command with them and three private
# engines, of which Debian's Docker is in DOCKER_HOST. A test that would be skipped fails instead.
set -euo pipefail
here=$(dirname "$0")
tools=${VLLM_IMAGES_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/vllm-images-tests}/tools

bash "$here/install-tools.sh" "$tools"
engine=(bash "$here/engine.sh" --kind)
PATH="$PATH:$tools/bin" REQUIRE_ENGINE=1 \
  exec "${engine[@]}" podman "${engine[@]}" containerd "${engine[@]}" docker "$@"
