#!/bin/bash
# SPDX-License-Identifier: MIT
# berth replay: its answers, evictions, checks, streams and plots.
# shellcheck source=selftests/tools/lib.sh
. "$(dirname "$(readlink -f "$0")")/lib.sh"

train=$BERTH_SRC/examples/traces/train.csv
read -r train_events train_peak < <(measure "$train")

cat >small.csv <<EOF
op,id,size,stream
alloc,1,100,0
alloc,2,0,0
alloc,3,5000001,0x7f00
free,1,,0x7f00
alloc,1,16385,0
free,3,,
free,2,,0
EOF

# replays NODE OPTION...
replays() {
	on "$1" berth replay "$train" --node "$@" --json | holds "
		.node == \"$1\" and .events == $train_events and .peak_live == $train_peak and
		.peak_held >= .peak_live and .chunks_created > 0 and .evictions == 0 and
		.unfreed_blocks == 0"
}

# evicts NODE TIER FILTER OPTION...: after events 3 and 6, with 5,000,101 and 16,385 bytes live.
evicts() {
	on "$1" berth replay small.csv --node "$1" --verify --evict-every 3 --tier "$2" --json \
		--spill-dir . "${@:4}" | holds "5016486 as \$live | .evictions == 2 and $3"
}

# damage NODE OFFSET TIER
damage() {
	FLIP=$2 fails 1 "small.csv:4: after restore: the block from line 4 is damaged: byte $2 of" \
		on "$1" faulty-berth replay small.csv --node "$1" --verify --evict-every 3 --tier "$3"
}

# shellcheck disable=SC2016 # $live is jq's
for node in cpu0 amd0 cuda1 hip0; do
	check "$node: the training trace" replays $node
	check "$node: to RAM" evicts $node host '.evicted_to_ram >= $live and .evicted_to_disk == 0'
	check "$node: to disk" evicts $node disk '.evicted_to_disk >= $live and .evicted_to_ram == 0'
	check "$node: to both" evicts $node auto '.evicted_to_disk > 0 and .evicted_to_ram > 0' \
		--ram-limit 2M
	check "$node: discarded" evicts $node discard '.discarded >= $live and .evicted_to_ram == 0'
	check "$node: host memory" evicts $node host '.memory == "host"' --memory host
	check "$node: --verify finds a bit flipped in a head" damage $node 7 host
	check "$node: --verify finds one in a tail" damage $node 5000000 host
	check "$node: --verify finds a discarded block that is not zero" damage $node 0 discard
done

overlap() {
	printf 'op,id,size\nalloc,1,100\nalloc,2,100\nfree,1\n' >twice.csv
	OVERLAP=1 fails 1 "twice.csv:4: free: the block from line 2 is damaged" \
		faulty-berth replay twice.csv --verify
}
check "--verify finds blocks that overlap" overlap

shared_memory() {
	on "$1" berth replay small.csv --node "$1" --memory shared --verify --json |
		holds '.memory == "shared" and .verified'
}
check "amd0: shared memory" shared_memory amd0
check "cuda0: shared memory" shared_memory cuda0

# Names each stream by a letter, in order of appearance.
streams() {
	STREAMS=1 on "$1" faulty-berth replay small.csv --node "$1" --json 2>calls |
		holds '.streams == 2'
	same "alloc A,alloc A,alloc B,free B,alloc A,free B,free A" "$(awk '
		$2 ~ /^0x/ { if (!($2 in name)) name[$2] = sprintf("%c", 65 + count++); print $1, name[$2] }
	' calls | paste -sd,)"
}
for node in cuda1 hip1; do
	check "$node: each stream of the trace is a stream of the driver" streams $node
done

idle_option() {
	berth replay small.csv --tier disk --json 2>err | holds '.evictions == 0'
	has "warning: --tier does nothing without --evict-every" err
}
check "a tier without evictions gets a warning" idle_option

limits() {
	berth replay "$train" --limit 240M --json | holds '.limit == 251658240 and .peak_held <= .limit'
	fails 1 "small.csv:4: alloc: " berth replay small.csv --limit 4M
	has limit err
}
check "--limit holds, and names the line that does not fit" limits

chunk_size() {
	berth replay "$train" --chunk-size 2M --json | holds '.chunks_created >= .peak_held / 2097152'
}
check "--chunk-size" chunk_size

check "a node that is not there" fails 1 cpu4000 berth replay small.csv --node cpu4000
check "a GPU that is not there" fails 1 amd8 on amd berth replay small.csv --node amd8
check "a spill folder that is not there" fails 1 nowhere \
	berth replay small.csv --verify --evict-every 3 --tier disk --spill-dir nowhere

# Until the model has no call left to fail. A failure that the library rides out is fine.
driver_failures() {
	local nth status
	for ((nth = 1; ; nth++)); do
		status=0
		berth-model --fail "$nth" --report report.json h100x2 -- \
			berth replay small.csv --node cuda0 >out 2>err || status=$?
		[ "$status" -eq 0 ] || { same 1 "$status" && has "berth: " err && same "" "$(cat out)"; }
		[ "$(jq .failed_calls report.json)" -gt 0 ] || break
	done
	[ "$nth" -gt 10 ]
}
check "any failure of the CUDA driver is a message and status 1" driver_failures

summary() {
	berth replay - --verify --evict-every 3 --tier host <small.csv >out 2>err
	same "" "$(cat err)"
	has "<stdin>: 7 events on cpu" out
	has "peak live  4.78 MiB" out
	has "evictions  2, " out
	has "unfreed    16 KiB in 1 block" out
	has "verified   9 block checks" out
}
check "the summary, of standard input, with no progress off a terminal" summary

progress() {
	TERM=xterm script -qec 'berth replay small.csv --json >out' /dev/null >terminal </dev/null
	has $'\r 27%  1 event, 100 B live' terminal
	same $'\r\e[K' "$(tail -c 4 terminal)"
	holds '.events == 7' out
}
on_terminal() {
	check_if "no pseudo-terminal here" "script -qec true /dev/null </dev/null" "$@"
}
on_terminal "progress shows on a terminal, and is erased" progress

eviction_progress() {
	local replay="faulty-berth replay small.csv --node $1 --verify --evict-every 3 --tier disk"

	export TERM=xterm
	SLOW=1 on "$1" script -qec "$replay --spill-dir . --json >out" /dev/null >terminal </dev/null
	has "3 events, 4.77 MiB live; evicting" terminal
	holds '.evictions == 2 and .evicted_to_disk >= 5016486' out
	if on "$1" script -qec "$replay --spill-dir nowhere" /dev/null >terminal </dev/null; then
		return 1
	fi
	grep "small.csv:4: evict: .*nowhere" terminal
}
for node in cpu0 amd0 cuda0; do
	on_terminal "$node: there, evictions run in the background and show too" eviction_progress $node
done

xpath() {
	xmllint --xpath "$1" plot.svg
}

plot() {
	berth replay "$train" --evict-every 400 --tier discard --plot plot.svg --json |
		holds '.evictions == 3'
	same 3 "$(xpath 'count(//*[@class="eviction"])')"
	same 2 "$(xpath 'count(//*[@id="live" or @id="held"])')"
	has "live, peak 220 MiB" plot.svg
}
check "--plot" plot

plot_keeps_peaks() {
	awk 'BEGIN {
		print "op,id,size"
		for (i = 0; i < 20000; i++) print "alloc,1," (i == 1234 ? 3145728 : 64) "\nfree,1"
	}' | berth replay - --plot - >plot.svg
	xmllint --noout plot.svg
	has "live, peak 3 MiB" plot.svg
	has ">40,000<" plot.svg
}
check "a long plot keeps a peak of one event" plot_keeps_peaks

plot_paths() {
	fails 1 "cannot write nowhere/p.svg" berth replay small.csv --plot nowhere/p.svg
	fails 1 "cannot write .: Is a directory" berth replay small.csv --plot .
	cp small.csv trace
	fails 2 "would overwrite the trace" berth replay trace --plot ./trace
	echo old >old.svg
	fails 1 alloc berth replay small.csv --limit 2M --plot old.svg
	fails 1 alloc berth replay small.csv --limit 2M --plot new.svg
	same old "$(cat old.svg)"
	[ ! -e new.svg ]
	if berth replay small.csv --plot /dev/full 2>err; then return 1; fi
	has "cannot write /dev/full" err
}
check "a plot that cannot be made spoils no file" plot_paths

odd_names() {
	cp small.csv "$odd_name"
	same "$odd_parsed" "$(berth replay "$odd_name" --json --plot plot.svg | jq -r .trace)"
	xpath 'string(/*/*[1])' >title
	has "$odd_shown on cpu" title
	cp small.csv $'\x7f\xc2\x9b\xe2\x80\xae'
	berth replay $'\x7f\xc2\x9b\xe2\x80\xae' --json >out
	has '"\u007f\u009b\u202e"' out
	berth replay "$odd_name" >out
	has "$odd_shown: 7 events" out
}
check "a file's name stays text in JSON, SVG and the summary" odd_names

recorded() {
	BERTH_TRACE=recorded.csv berth replay "$train" >out
	berth replay recorded.csv --json | holds ".events == $train_events and .peak_live == $train_peak"
}
check "what BERTH_TRACE records replays alike" recorded

finish
