#!/usr/bin/env bash
# Usage: install-python.sh VENV GROUP
# Installs a dependency group of pyproject.toml into a virtual environment, which it makes if need
# be. It does nothing if the group was installed since that file last changed.
set -euo pipefail

venv=$1 group=$2
stamp=$venv/.installed-$group
[[ $stamp -nt pyproject.toml ]] && exit 0

echo "Installing with pip into $venv: $(grep "^$group = " pyproject.toml)"
[[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
"$venv/bin/python" -m pip install --quiet 'pip>=25.1' # the first with --group
"$venv/bin/python" -m pip install --quiet --no-compile --group "$group" # little of it is imported
touch "$stamp"
