#!/bin/bash
# SPDX-License-Identifier: MIT
# Draws what a program allocated, and what a pool needs to hold for that:
#   plot.sh OUT.svg COMMAND...          any program that uses Berth
#   plot.sh OUT.svg SNAPSHOT.pickle     a PyTorch memory snapshot; needs the Python package
set -euo pipefail

if [ $# -lt 2 ]; then
	sed -n '3,5s/^# //p' "$0" >&2
	exit 2
fi
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

case $2 in
*.pickle) python3 -m berth.snapshot "$2" -o "$folder/trace.csv" ;;
*) BERTH_TRACE=$folder/trace.csv "${@:2}" ;;
esac
berth replay "$folder/trace.csv" --plot "$1"
