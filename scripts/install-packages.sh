#!/usr/bin/env bash
# Usage: install-packages.sh PACKAGE...
# Installs those of the Debian or Ubuntu packages that are missing.
set -euo pipefail

if ! command -v apt-get >/dev/null; then
    echo "This system has no apt-get. Going on as if it has the equivalents of: $*"
    exit 0
fi

missing=()
for package in "$@"; do
    state=$(dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null || true)
    grep -qx installed <<<"$state" || missing+=("$package")
done
((${#missing[@]})) || exit 0

as_root=(env DEBIAN_FRONTEND=noninteractive)
((EUID == 0)) || as_root=(sudo "${as_root[@]}")

echo "Installing with apt-get: ${missing[*]}"
"${as_root[@]}" apt-get -qq update
"${as_root[@]}" apt-get -qq install --yes --no-install-recommends "${missing[@]}"
