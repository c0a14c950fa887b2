#!/bin/bash
# SPDX-License-Identifier: MIT
# Help, the version, and wrong usage.
# shellcheck source=selftests/tools/lib.sh
. "$(dirname "$(readlink -f "$0")")/lib.sh"

version() {
	local expected
	expected=$(sed -n 's/^#define BERTH_VERSION_[A-Z]* //p' "$BERTH_SRC/uapi/berth.h" | paste -sd.)
	same "berth $expected" "$(berth --version)"
}
check "--version" version

# Each option in the help is known to the command, and is in the man page.
helps() {
	local option
	berth --help >all
	has "  $1 " all
	berth "$1" --help >text
	same "$(cat text)" "$(berth help "$1")"
	same "$(cat text)" "$(berth "$1" -h)"
	has "Usage: berth $1" text
	same "" "$(awk 'length > 80' text)"
	sed -n 's/^  \(--[a-z-]*\).*/\1/p' text >options
	[ -s options ]
	while read -r option; do
		berth "$1" "$option" --no-such-option --no-such-option >out 2>err || true
		if grep -F "ambiguous option $option" err; then return 1; fi
		has "${option//-/\\-}" "$BERTH_SRC/man/berth.1"
	done <options
}
for name in replay topo run where doctor ps sleep wake limit; do
	check "$name --help" helps $name
done

wrong() {
	check "wrong usage: berth ${*:2}" fails 2 "$1" berth "${@:2}"
}

wrong 'Usage: berth COMMAND'
wrong 'unknown command "play"' play
wrong 'unknown option "--json"' --json
wrong 'unknown command "play"' help play
wrong 'needs a trace file' replay
wrong '"b.csv" is a second' replay a.csv b.csv
wrong 'Try "berth replay --help"' replay a.csv --frobnicate
wrong 'unknown option -x' replay a.csv -x
wrong '--node needs a value' replay a.csv --node
wrong 'takes no value' replay a.csv --verify=no
wrong '"gpu0" is not a node name' replay a.csv --node gpu0
wrong 'is not one of auto, host, disk, discard' replay a.csv --tier ram
wrong 'is not one of device, host, shared' replay a.csv --memory vram
wrong '--evict-every "0" must be 1 or more' replay a.csv --evict-every 0
wrong '--evict-every "-5" is negative' replay a.csv --evict-every -5
wrong '--evict-every "5x" is not a number' replay a.csv --evict-every 5x
wrong 'not a multiple of 2M' replay a.csv --chunk-size 3M
wrong 'both need standard output' replay /dev/null --json --plot -
wrong 'both need standard output' topo --json --svg -
wrong '--plot writes SVG, not .png' replay a.csv --plot a.png
wrong '--svg writes SVG, not .PDF' topo --svg a.PDF
wrong 'goes after --root' topo folder
wrong '--root is empty' topo --root=
wrong 'needs --near, --bind' run -- true
wrong 'needs a command' run --bind 0
wrong 'both set the memory policy' run --bind 0 --interleave 0 -- true
wrong '--near is given twice' run --near cpu0 --near rank -- true
wrong 'the CPUs are set twice' run -N 0 -C 0 -- true
wrong '--balancing needs --bind' run -b -i 0 -- true
wrong '--group needs a name' run --group= -- true
wrong 'takes no value' run --localalloc=0 -- true
wrong 'contradict' run --bind 0 --strict --best-effort -- true
wrong '--bind: ' run --bind 1-x -- true
wrong '"3" is not a node name' run --near 3 -- true
wrong 'is not one of rank, ' run --near rank:gpu -- true
wrong 'takes one process id' where
wrong '"0x1" is not a process id' where 0x1
wrong '"0" is not a process id' where 0
wrong 'unexpected "now"' doctor now
wrong '--group needs a name' ps --group=
wrong 'unexpected "night"; write --group NAME' ps night
wrong 'contradict' ps --json --prometheus
wrong 'leave out --watch' ps --watch --prometheus
for interval in 0 -1 nan 1e9 2s ''; do
	wrong 'is not a number of seconds' ps --watch=$interval
done
wrong 'takes a process id' sleep
wrong 'at most one pool' wake 1 a b
wrong '"chat" is not a process id' sleep chat
wrong '"4294967297" is not a process id' wake 4294967297
wrong 'is not one of auto, host, disk, discard' sleep 1 --tier ram
wrong 'unknown or ambiguous option --tier' wake 1 --tier disk
wrong 'at most one pool' sleep --all 1 a
wrong 'takes a node, and a size' limit
wrong '"1G" is not a node name' limit 1G cpu0
wrong '"48GB" is ambiguous' limit cpu0 48GB
wrong '"lots" is not a size' limit cpu0 lots
wrong '"0.5" is' limit cpu0 0.5
for share in 101% % nan% 5%% 1,5%; do
	wrong 'is not a share' limit cpu0 $share
done
wrong 'takes a node and a size' room cpu0
for timeout in -1 nan 1e9 2s ''; do
	wrong 'is not a number of seconds' room cpu0 1G --timeout=$timeout
done

into_full_disk() {
	"$@" >/dev/full
}
check "a lost answer is a failure" fails 1 'cannot write standard output' into_full_disk berth topo
check "so is lost help" fails 1 'cannot write standard output' into_full_disk berth topo --help
check "a name in a message is escaped" fails 2 "\"$odd_shown\"" berth "$odd_name"

finish
