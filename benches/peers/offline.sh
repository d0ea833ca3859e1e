#!/usr/bin/env bash
# Runs a command in a network namespace that has nothing but loopback: Restate asks for its latest
# release at every start, and has no switch for that. The private IPC namespace and /dev/shm take
# with them what a killed Postgres leaves behind.
set -euo pipefail
user=()
[ "$(id -u)" = 0 ] || user=(--map-current-user --keep-caps)
exec unshare --net --ipc --mount "${user[@]}" \
  sh -c 'ip link set lo up && mount -t tmpfs shm /dev/shm && exec "$@"' sh "$@"
