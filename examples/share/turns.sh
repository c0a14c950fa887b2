#!/bin/bash
# SPDX-License-Identifier: MIT
# Two unmodified programs, each of which fills 60% of one NVIDIA GPU. With no such GPU:
#
#	build/berth-model --vram 256M h100x1 -- examples/share/turns.sh
set -eu

build=${BERTH_BUILD:-$(dirname "$0")/../../build}
berth=$build/berth
tenant=$build/examples/share/tenant
pipes=$(mktemp -d)
trap 'rm -rf "$pipes"' EXIT
export BERTH_GROUP=example-$$
declare -A requests answers

hear() {
	local answer

	read -r answer <&"${answers[$1]}"
	echo "$answer"
}

# start NAME LAUNCHER...: the program runs until its input is closed.
start() {
	local name=$1 to from
	shift

	mkfifo "$pipes/$name".{in,out}
	"$@" "$tenant" "$name" <"$pipes/$name.in" >"$pipes/$name.out" &
	exec {to}>"$pipes/$name.in" {from}<"$pipes/$name.out"
	requests[$name]=$to
	answers[$name]=$from
	hear "$name"
}

stop_all() {
	local fd

	for fd in "${requests[@]}" "${answers[@]}"; do exec {fd}>&-; done
	wait
	rm "$pipes"/*
	requests=() answers=()
}

echo "By themselves, they do not fit:"
start chat
"$tenant" image </dev/null 2>&1 || true
stop_all

printf '\nUnder "berth run --share", they take turns:\n'
start chat "$berth" run --share --
start image "$berth" run --share --
for name in chat image chat image chat image; do
	echo >&"${requests[$name]}"
	hear "$name"
done
sleep 0.5
printf '\n$ berth ps\n'
"$berth" ps
stop_all
