#!/usr/bin/env bash
# Packs the programs in a folder (default: a fresh release build) with the manual, the examples and the completions.
# Prints the path of the archive.
set -euo pipefail
cd "$(dirname "$0")/.."

target="${CARGO_TARGET_DIR:-target}"
programs="${1:-$target/release}"
[ $# -gt 0 ] || cargo build --locked --release --bin bifrons --bin bifrons-bench --bin bifrons-cluster

name="$("$programs/bifrons" --version | tr ' ' -)-$(uname -m)-$(uname -s | tr '[:upper:]' '[:lower:]')"
stage="$(mktemp -d)"
trap 'rm -rf "$stage"' EXIT
mkdir -p "$stage/$name/completions" "$target"
install -s "$programs/bifrons" "$programs/bifrons-bench" "$programs/bifrons-cluster" "$stage/$name"
cp -R README.md LICENSE-APACHE LICENSE-MIT docs examples packaging/bifrons.service "$stage/$name"
for shell in bash fish zsh; do
    "$programs/bifrons" completions "$shell" > "$stage/$name/completions/bifrons.$shell"
done
tar -czf "$target/$name.tar.gz" -C "$stage" "$name"
echo "$target/$name.tar.gz"
