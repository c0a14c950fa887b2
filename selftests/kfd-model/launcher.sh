#!/bin/bash
# SPDX-License-Identifier: MIT
# berth-model as a command: its machines, options, report and exit status.
. "$(dirname "$(readlink -f "$0")")/../lib/tap.sh"
. "$BERTH_SRC/selftests/lib/captures.sh"

model=$BERTH_BUILD/berth-model
berth=$BERTH_BUILD/berth
hold=$BERTH_BUILD/selftests/kfd-model/hold
nodes=sys/class/kfd/kfd/topology/nodes

# exits STATUS WORDS ARGUMENTS...: berth-model ends so, and says WORDS on standard error.
exits() {
	local status=0

	"$model" "${@:3}" 2>"$scratch/err" || status=$?
	cat "$scratch/err"
	same "$1" "$status"
	[ -z "$2" ] || grep -qF -- "$2" "$scratch/err"
}

# reports JSON FILTER
reports() {
	same "$1" "$(jq -c "$2" "$scratch/report")"
}

# gpus JSON ARGUMENTS...: how many GPUs of which target and size "berth topo" finds.
gpus() {
	same "$1" "$("$model" "${@:2}" -- "$berth" topo --json | jq -c '[.nodes[] |
		select(.name | startswith("amd")) | [.target, (.memory_bytes / 1073741824 | round)]] |
		group_by(.) | map([length] + .[0])')"
}

machines() {
	gpus '[[8,"gfx90a",64]]' mi210x8
	gpus '[[4,"gfx942",96]]' mi300a
	gpus '[[1,"gfx942",192]]' mi300x
	gpus '[[64,"gfx942",24]]' mi300x-cpx
	gpus '[[4,"gfx942",96]]' mi300x-dpx
	gpus '[[1,"gfx1151",96]]' strix-halo
	gpus '[[2,"gfx1030",16]]' radeon-small-bar
	gpus '[[1,"gfx1010",8],[1,"gfx1100",24],[1,"gfx1201",16],[1,"gfx900",8]]' radeon-mixed
	gpus '[[6,"gfx1100",2]]' mi210x8 --vram 2G --set gfx=110000 --set hidden=2,7
	"$model" --list | grep -cE '^  (mi210x8|mi300a|mi300x-cpx|radeon-small-bar|eintr) ' | grep -x 5
}

wrong_usage() {
	exits 2 usage:
	exits 2 usage: mi210x8
	exits 2 'put -- between' mi210x8 true
	exits 2 'neither a built-in machine' "$scratch" -- true
	exits 2 '1.1 to 1.17' --driver 1.99 mi210x8 -- true
	exits 2 '--vram takes' --vram much mi210x8 -- true
	exits 2 '--fail takes' --fail 0 mi210x8 -- true
	exits 2 "cannot set 'hiden'" --set hiden=1 mi210x8 -- true
	exits 2 'no value for hidden' --set hidden=one mi210x8 -- true
	exits 1 'cannot write' --report "$scratch/no/such" mi210x8 -- true
	mkdir -p "$scratch/empty/$nodes"
	exits 2 'has 0 GPUs' "$scratch/empty" -- true
}

exit_status() {
	exits 7 '' mi210x8 -- sh -c 'exit 7'
	exits 127 'cannot run' mi210x8 -- "$scratch/absent"
	# shellcheck disable=SC2016 # for the inner shell
	exits 143 Terminated mi210x8 -- sh -c 'kill $PPID; exec sleep 60'
}

leaves_nothing() {
	local folder

	folder=$("$model" mi210x8 -- printenv BERTH_MODEL_KFD | sed -n 's/^folder=//p')
	[ -n "$folder" ]
	[ ! -e "$folder" ]
}

report() {
	# shellcheck disable=SC2016 # for the inner shell
	exits 0 '' --no-leaks --report "$scratch/report" mi210x8 -- sh -c '"$0" 6 && "$0" 10' "$hold"
	reports '["mi210x8","1.17",0,12,0,0,0]' \
		'[.machine, .driver, .status, .calls, .failed_calls, .faults, .leaks]'
	reports '[10485760,10485760,0]' '[.peak_vram, .gpus[0].peak_vram, .gpus[1].peak_vram]'
	reports 2 .calls_by_name.ALLOC_MEMORY_OF_GPU
}

leaks() {
	exits 0 '' --report "$scratch/report" mi210x8 -- "$hold" 2 keep
	reports '[2,1,1]' '[.leaks, .leaks_by_kind.buffers, .leaks_by_kind.mappings]'
	exits 1 'leak: hold' --no-leaks mi210x8 -- "$hold" 2 keep
}

failures() {
	exits 1 'Cannot allocate memory' --vram 64M mi210x8 -- "$hold" 64
	exits 1 'Cannot allocate memory' --fail 3 --log "$scratch/log" mi210x8 -- "$hold" 2
	same 'ALLOC_MEMORY_OF_GPU = -12' "$(tail -n 1 "$scratch/log")"
	# shellcheck disable=SC2016 # for the inner shell
	exits 0 '' --fail 3 mi210x8 -- sh -c '! "$0" 2 && "$0" 2' "$hold"
	# shellcheck disable=SC2016
	exits 0 '' --fail 3+ mi210x8 -- sh -c '! "$0" 2 && ! "$0" 2' "$hold"
}

made_up_root() {
	mkdir -p "$scratch/a root/$nodes"/{0,1}
	echo 'cpu_cores_count 4' >"$scratch/a root/$nodes/0/properties"
	printf 'simd_count 64\ngfx_target_version 90008' >"$scratch/a root/$nodes/1/properties"
	exits 0 'lacks: gpu_id, name, mem_banks, caches, drm_render_minor' "$scratch/a root" -- "$hold" 2
	gpus '[[1,"gfx908",64]]' "$scratch/a root"
}

# capture NAME GAPS JSON
capture() {
	unpack_capture "kfd-$1"
	exits 0 '' --no-leaks "$scratch/kfd-$1" -- "$hold" 2
	same "$2" "$(sed 's/.* lacks: //' "$scratch/err")"
	gpus "$3" "$scratch/kfd-$1"
}

captures() {
	capture mi210-8gpu-2hives 'gpu_id, name, mem_banks, caches' '[[8,"gfx90a",64]]'
	capture mi308x-cpx-32nodes caches '[[32,"gfx942",48]]'
	capture vega10-old-kernel caches '[[1,null,16]]'
	capture radeon-mixed-3gpu 'gpu_id, name, caches, drm_render_minor' \
		'[[1,"gfx1032",8],[1,"gfx1102",8],[1,"gfx906",16]]'
}

# Far more VRAM than this machine has memory, and none of it backed.
sparse() {
	printf 'op,id,size,stream\nalloc,0,60000000000,0\nfree,0,,0\n' >"$scratch/trace.csv"
	"$model" --no-leaks --report "$scratch/report" mi210x8 -- \
		"$berth" replay "$scratch/trace.csv" --node amd0
	reports true '.peak_vram >= 60000000000'
}

# In the layout of "make install", under a name that LD_PRELOAD cannot hold.
installed() {
	local prefix="$scratch/an install"

	install -D -t "$prefix/bin" "$model"
	cd /
	model=$prefix/bin/berth-model exits 1 'is missing' mi210x8 -- true
	install -D -t "$prefix/lib/berth" "$BERTH_BUILD/modules/libberth-kfd-model.so"
	model=$prefix/bin/berth-model exits 0 '' --no-leaks mi210x8 -- "$hold" 2
}

for name in machines wrong_usage exit_status leaves_nothing report leaks failures made_up_root \
	sparse installed; do
	check "$name" "$name"
done
with_captures captures captures
finish
