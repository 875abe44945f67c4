#!/usr/bin/env bash
# ci/install-tools.sh FOLDER: install what the engine tests need, on Debian or Ubuntu, as root.
# What apt lacks comes from conda-forge into FOLDER; put FOLDER/bin at the end of PATH.
set -euo pipefail
tools=$1

packages=()
command -v dockerd >/dev/null || packages+=(docker.io)
command -v docker-registry >/dev/null || packages+=(docker-registry)
ldconfig -p | grep libnuma >/dev/null || packages+=(libnuma1) # for vLLM's CPU build
command -v skopeo >/dev/null || packages+=(skopeo)
if ((${#packages[@]})) || ! command -v docker >/dev/null; then
  apt-get update -qq
  # Debian 13 splits the client from the engine.
  if ! command -v docker >/dev/null && apt-cache show docker-cli 2>/dev/null | grep -q ^Version; then
    packages+=(docker-cli)
  fi
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${packages[@]}" >/dev/null
fi

conda() {
  local name=$1
  shift
  if [ ! -e "$tools/$name/.ready" ]; then
    rm -rf "${tools:?}/$name"
    micromamba create --quiet --yes --prefix "$tools/$name" --channel conda-forge "$@"
    touch "$tools/$name/.ready"
  fi
}
conda programs docker-buildx docker-compose crane actionlint shellcheck
# The oldest and the newest Python that the runtime must work on.
conda python3.10 python=3.10
conda python3.14 python=3.14

mkdir -p "$tools/bin" /usr/local/lib/docker/cli-plugins
ln -sf "$tools"/programs/bin/{crane,actionlint,shellcheck} "$tools/bin/"
for python in python3.10 python3.14; do
  ln -sf "$tools/$python/bin/$python" "$tools/bin/$python"
done
for plugin in buildx compose; do
  docker "$plugin" version >/dev/null 2>&1 ||
    ln -sf "$tools/programs/bin/docker-$plugin" /usr/local/lib/docker/cli-plugins/
done
