#!/usr/bin/env bash
# ci/engine.sh COMMAND...: run a command with a private Docker engine, then remove the engine.
# Needs root. The engine leaves the host's network alone: containers use `none` or `host`.
set -euo pipefail

folder=$(mktemp -d /tmp/engine.XXXXXX) # short, as socket paths are limited
echo '{}' >"$folder/daemon.json"
dockerd --config-file "$folder/daemon.json" --host "unix://$folder/docker.sock" \
  --data-root "$folder/data" --exec-root "$folder/exec" --pidfile "$folder/pid" \
  --bridge none --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false \
  >"$folder/log" 2>&1 &
engine=$!

stop() {
  kill "$engine" 2>/dev/null && wait "$engine" || true
  awk -v prefix="$folder/" 'index($2, prefix) == 1 { print $2 }' /proc/mounts | sort -r | xargs -r umount
  rm -rf "$folder"
}
trap stop EXIT

export DOCKER_HOST="unix://$folder/docker.sock"
until docker info >/dev/null 2>&1; do
  if ! kill -0 "$engine" 2>/dev/null || ((SECONDS > 120)); then
    cat "$folder/log" >&2
    exit 1
  fi
  sleep 0.5
done
"$@"
