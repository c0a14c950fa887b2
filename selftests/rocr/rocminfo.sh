#!/bin/bash
# SPDX-License-Identifier: MIT
# Unmodified rocminfo on each built-in machine, over the distribution's ROCr and conda-forge's.
. "$(dirname "$(readlink -f "$0")")/../lib/tap.sh"

conda=$BERTH_CLIENTS/rocm/lib

# lists TARGETS MODEL-ARGUMENTS...: rocminfo shows those GPUs, such as "2 gfx1030".
lists() {
	"$BERTH_BUILD/berth-model" "${@:2}" -- env LD_LIBRARY_PATH="$libraries" rocminfo >"$scratch/out"
	grep -q '\*\*\* Done' "$scratch/out"
	same "$1" "$(awk '$1 == "Name:" && $2 ~ /^gfx/ { print $2 }' "$scratch/out" | uniq -c | xargs)"
}

shows_the_vram() {
	lists "2 gfx1030" --vram 3G radeon-small-bar
	grep -E 'Size: +3145728\(' "$scratch/out"
}

# try NAME COMMAND...
try() {
	if ! command -v rocminfo >/dev/null; then
		skip "$build: $1" "rocminfo is not installed"
	elif [ "$build" = conda ] && [ ! -e "$conda/libhsa-runtime64.so.1" ]; then
		skip "$build: $1" "conda-forge's ROCr is not installed"
	else
		check "$build: $1" "${@:2}"
	fi
}

for build in system conda; do
	libraries=$([ "$build" = system ] || echo "$conda")
	try mi210x8 lists "8 gfx90a" mi210x8
	try "mi210x8 on Linux 6.1" lists "8 gfx90a" --driver 1.11 mi210x8
	try "GPUs that a cgroup hides" lists "5 gfx90a" --set hidden=0,5-6 mi210x8
	try radeon-small-bar shows_the_vram
done
# Debian 12's ROCr is older than these.
try mi300a lists "4 gfx942" mi300a
try mi300x-cpx lists "64 gfx942" mi300x-cpx
try radeon-mixed lists "1 gfx1201 1 gfx1100 1 gfx1010 1 gfx900" radeon-mixed
finish
