#!/usr/bin/env bash
# Installs in PEERS_DIR whatever is not there yet. The only part that uses the network.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)

need() { command -v "$1" >/dev/null || { echo "the comparison needs $1" >&2; exit 2; }; }
for program in python3 unshare ip findmnt; do need $program; done

mkdir -p "$PEERS_DIR" && cd "$PEERS_DIR"
if [ "$(stat -f -c %T .)" = tmpfs ]; then
  echo "$PEERS_DIR is on tmpfs, where a sync does nothing: set PEERS_DIR to a real disk" >&2
  exit 2
fi

conda() { need micromamba && micromamba create -qy --override-channels -c conda-forge -p "$@"; }
[ -x conda/bin/node ] || conda "$PWD/conda" nodejs=26.10.0 temporalio-cli=1.7.0
[ -x "${PG_BIN:-$(pg_config --bindir 2>/dev/null)}/initdb" ] || [ -x postgres/bin/initdb ] ||
  conda "$PWD/postgres" postgresql=15

[ -x venv/bin/pip ] || python3 -m venv venv
venv/bin/pip install -q --disable-pip-version-check -r "$here/requirements.txt"

cp -f "$here"/{package.json,package-lock.json,.npmrc} .
# --ignore-scripts: Restate's package reports installs, and every binary ships prebuilt.
npm ls >/dev/null 2>&1 || npm ci --ignore-scripts --no-audit --no-fund --no-update-notifier
