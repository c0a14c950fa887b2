# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Made-up captures of machines, in the kernel's formats.

# put FILE LINE...
put() {
	[ -d "${1%/*}" ] || mkdir -p "${1%/*}"
	printf '%s\n' "${@:2}" >"$1"
}

# kfd_link FOLDER TYPE FROM TO WEIGHT
kfd_link() {
	put "$1/properties" "type $2" "node_from $3" "node_to $4" "weight $5" "min_bandwidth 312" \
		"max_bandwidth 64000" "flags 1"
}

# numa_node ROOT ID
numa_node() {
	local node=$1/sys/devices/system/node/node$2 kfd=$1/sys/class/kfd/kfd/topology/nodes/$2

	put "$node/cpulist" "$(($2 * 4))-$(($2 * 4 + 3))"
	put "$node/cpumap" "$(printf %02x $((15 << $2 * 4)))"
	put "$node/distance" "$((10 + 22 * $2)) $((32 - 22 * $2))"
	put "$node/meminfo" "Node $2 MemTotal: 8388608 kB" "Node $2 MemFree: 4194304 kB"
	put "$node/access0/initiators/read_bandwidth" 90000
	put "$kfd/gpu_id" 0
	put "$kfd/properties" "cpu_cores_count 4" "simd_count 0" "mem_banks_count 1" \
		"io_links_count 1" "cpu_core_id_base $(($2 * 4))"
	put "$kfd/mem_banks/0/properties" "heap_type 0" "size_in_bytes 8589934592" "width 64"
	kfd_link "$kfd/io_links/0" 1 "$2" $((1 - $2)) 32
}

# gpu_node ROOT INDEX: GPUs 0 and 1 are a hive on NUMA node 0, and GPU 2 is alone on node 1.
gpu_node() {
	local id=$(($2 + 2)) near=$(($2 / 2))
	local kfd=$1/sys/class/kfd/kfd/topology/nodes/$id

	put "$kfd/gpu_id" $((1000 + $2))
	put "$kfd/name" aldebaran
	put "$kfd/properties" "cpu_cores_count 0" "simd_count 416" "mem_banks_count 1" \
		"io_links_count $((2 - near))" "p2p_links_count 1" "lds_size_in_kb 64" \
		"gfx_target_version 90010" "vendor_id 4098" "device_id 29711" \
		"location_id $((id << 8))" "domain 0" "drm_render_minor $((128 + $2))" \
		"hive_id $((near ? 0 : 9007199254740993))" "unique_id $((77 + $2))" \
		"num_sdma_engines 2" "capability 746037888"
	put "$kfd/mem_banks/0/properties" "heap_type 1" "size_in_bytes 68719476736" "flags 0" \
		"width 4096" "mem_clk_max 1600"
	kfd_link "$kfd/io_links/0" 2 "$id" "$near" 20
	kfd_link "$kfd/p2p_links/0" 2 "$id" $((1 - near)) 52
	if [ "$near" -eq 0 ]; then kfd_link "$kfd/io_links/1" 11 "$id" $((3 - $2)) 15; fi
}

# small_machine ROOT: two NUMA nodes and three AMD GPUs.
small_machine() {
	put "$1/sys/devices/system/node/online" 0-1
	put "$1/sys/devices/system/node/has_memory" 0-1
	put "$1/sys/devices/system/cpu/online" 0-7
	put "$1/proc/mounts" "cgroup2 /sys/fs/cgroup cgroup2 rw 0 0"
	put "$1/proc/self/cpuset" /job
	put "$1/sys/fs/cgroup/job/cpuset.mems.effective" 0-1
	put "$1/sys/class/kfd/kfd/topology/generation_id" 1
	numa_node "$1" 0
	numa_node "$1" 1
	gpu_node "$1" 0
	gpu_node "$1" 1
	gpu_node "$1" 2
}

# small_process ROOT: process 42, on nodes 0, 1 and 72.
small_process() {
	put "$1/proc/42/comm" trainer
	put "$1/proc/42/numa_maps" \
		'55d0c0000000 default file=/opt/a\040huge\040N9\0751 mapped=3 N0=3 kernelpagesize_kB=4' \
		'55d0c1000000 default heap anon=5 dirty=5 N0=5 kernelpagesize_kB=4' \
		'7f0000000000 bind=static:1 file=/anon_hugepage\040(deleted) huge anon=2 N1=2 kernelpagesize_kB=2048' \
		'7f1000000000 weighted interleave:0,72 anon=30 dirty=30 N0=10 N72=20 kernelpagesize_kB=4' \
		'7f2000000000 prefer (many):0-1 anon=7 dirty=7 N1=7 kernelpagesize_kB=4' \
		'7f3000000000 default'
}
