#!/usr/bin/env bash
# Installs the peers, builds basal and compares them. See README.md, or pass --help.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../.." && pwd)
target=${CARGO_TARGET_DIR:-$root/target}

if [[ " $* " == *" --help "* ]]; then exec cat "$here/usage.txt"; fi

PEERS_DIR=$(realpath -m "${PEERS_DIR:-$target/peers}")
export PEERS_DIR PATH="$PEERS_DIR/venv/bin:$PEERS_DIR/conda/bin:$PATH"
export DO_NOT_TRACK=1 SCARF_ANALYTICS=false
"$here/install.sh" >&2

if [ -z "${CK_BASAL:-}" ]; then
  (cd "$root" && cargo build --release --locked --workspace --bin ck-basal --bin ck-basal-worker)
  CK_BASAL=$target/release/ck-basal
fi
CK_BASAL=$(realpath -e "$CK_BASAL")
export CK_BASAL

# The drivers run from a copy, where Node.js finds the peers' packages above them.
mkdir -p "$PEERS_DIR/drivers"
cp -R "$here/." "$PEERS_DIR/drivers"
exec node "$PEERS_DIR/drivers/compare.js" "$@"
