#!/usr/bin/env bash
# Installs the package and its test tools in .venv, then runs pytest with any arguments given.
set -euo pipefail
cd "$(dirname "$0")/.."
[ -x .venv/bin/python ] || python3 -m venv .venv
.venv/bin/pip install --quiet -e ".[test]"
.venv/bin/pytest -q "$@"
