#!/usr/bin/env bash
# ci/engine.sh [--kind docker|containerd|podman] COMMAND...: run a command with a private engine,
# then remove the engine. Needs root. The host's network is left alone: containers use `none` or
# `host`. The command finds the engine in DOCKER_HOST and in TEST_ENGINE_<KIND>.
# `containerd` is Docker on the containerd image store. It and podman come from ci/install-tools.sh.
set -euo pipefail

kind=docker
if [ "$1" = --kind ]; then
  kind=$2
  shift 2
fi
tools=${VLLM_IMAGES_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/vllm-images-tests}/tools
folder=$(mktemp -d /tmp/engine.XXXXXX) # short, as socket paths are limited
socket=unix://$folder/docker.sock

start_docker() {
  echo "{\"features\": {\"containerd-snapshotter\": $1}}" >"$folder/daemon.json"
  exec dockerd --config-file "$folder/daemon.json" --host "$socket" \
    --data-root "$folder/data" --exec-root "$folder/exec" --pidfile "$folder/pid" \
    --containerd-namespace "${folder##*/}" --containerd-plugins-namespace "${folder##*/}-plugins" \
    --bridge none --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false
}

start_podman() {
  cat >"$folder/containers.conf" <<END
[containers]
netns = "none"
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[network]
firewall_driver = "none"
network_config_dir = "$folder/networks"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
runtime = "runc"
tmp_dir = "$folder/tmp"
conmon_path = ["$tools/podman/bin/conmon"]
helper_binaries_dir = ["$tools/podman/lib/podman", "$tools/podman/libexec/podman"]
END
  # This build reads these from HOME, whatever CONTAINERS_REGISTRIES_CONF says.
  local config=$folder/.config/containers
  mkdir -p "$config"
  cp "$tools/podman/etc/containers/policy.json" "$config/"
  printf '[[registry]]\nlocation = "%s"\nblocked = true\n' docker.io quay.io ghcr.io >"$config/registries.conf"
  printf '[[registry]]\nlocation = "127.0.0.1"\ninsecure = true\n' >>"$config/registries.conf"
  HOME=$folder CONTAINERS_CONF=$folder/containers.conf \
    exec "$tools/podman/bin/podman" --root "$folder/data" --runroot "$folder/exec" \
    system service --time 0 "$socket"
}

case $kind in
docker) start_docker false & ;;
containerd) PATH=$tools/containerd/bin:$PATH start_docker true & ;;
podman) start_podman & ;;
*) exit 2 ;;
esac >"$folder/log" 2>&1
engine=$!

stop() {
  kill "$engine" 2>/dev/null && wait "$engine" || true
  awk -v prefix="$folder/" 'index($2, prefix) == 1 { print $2 }' /proc/mounts | sort -r | xargs -r umount
  rm -rf "$folder"
}
trap stop EXIT

export DOCKER_HOST=$socket "TEST_ENGINE_${kind^^}=$socket"
until docker info >/dev/null 2>&1; do
  if ! kill -0 "$engine" 2>/dev/null || ((SECONDS > 120)); then
    cat "$folder/log" >&2
    exit 1
  fi
  sleep 0.5
done
"$@"
