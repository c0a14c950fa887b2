#!/bin/bash
# SPDX-License-Identifier: MIT
# "berth topo" against hwloc's lstopo, on the captured NUMA machines and on this one.
# shellcheck source=selftests/tools/lib.sh
. "$(dirname "$(readlink -f "$0")")/lib.sh"
# shellcheck source=selftests/lib/captures.sh
. "$BERTH_SRC/selftests/lib/captures.sh"

# hwloc needs a folder for each CPU, which the captures leave out. These hold only the CPU's own
# number, so what it says of nodes comes from the captured files.
add_cpu_folders() {
	python3 - "$1" <<-'EOF'
		import pathlib, sys
		system = pathlib.Path(sys.argv[1], "sys/devices/system")
		cpus = 0
		for cpumap in system.glob("node/node*/cpumap"):
		    cpus |= int(cpumap.read_text().strip("\n\0").replace(",", ""), 16)
		for cpu in (n for n in range(cpus.bit_length()) if cpus >> n & 1):
		    folder = system / f"cpu/cpu{cpu}/topology"
		    folder.mkdir(parents=True, exist_ok=True)
		    for name in "thread_siblings", "core_siblings":
		        (folder / name).write_text(f"{1 << cpu % 32:08x}" + ",00000000" * (cpu // 32) + "\n")
		pathlib.Path(sys.argv[1], "proc").mkdir(exist_ok=True)
	EOF
}

# Compares theirs.xml with ours.json: the nodes, their sizes, CPUs and distances, and the cpuset.
compare() {
	python3 - <<-'EOF'
		import json, xml.etree.ElementTree as tree
		def bits(mask):
		    value = int("".join(word[2:].zfill(8) for word in mask.split(",")), 16)
		    return {n for n in range(value.bit_length()) if value >> n & 1}
		def members(text):
		    ends = [part.split("-") for part in text.split(",") if part]
		    return {n for part in ends for n in range(int(part[0]), int(part[-1]) + 1)}
		def agree(what, ours, theirs):
		    assert ours == theirs, f"{what}: berth has {ours}, hwloc {theirs}"

		root = tree.parse("theirs.xml").getroot()
		theirs = {int(o.get("os_index")): o for o in root.iter("object") if o.get("type") == "NUMANode"}
		ours = {int(n["name"][3:]): n for n in json.load(open("ours.json"))["nodes"] if "cpus" in n}
		agree("nodes", sorted(ours), sorted(theirs))
		allowed = bits(root.find("object").get("allowed_nodeset"))
		for id, node in ours.items():
		    agree(f"size of {id}", node["memory_bytes"], int(theirs[id].get("local_memory", 0)))
		    agree(f"{id} is allowed", node["allowed"], id in allowed and node["memory_bytes"] > 0)
		    # hwloc gives a node without CPUs those of its neighbours.
		    if node["cpus"]:
		        agree(f"CPUs of {id}", members(node["cpus"]), bits(theirs[id].get("cpuset")))
		matrix = root.find("distances2[@name='NUMALatency']")
		if len(ours) > 1:
		    ids, values = ([int(word) for part in matrix.iter(tag) for word in part.text.split()]
		                   for tag in ("indexes", "u64values"))
		    weights = {(id, link["to"]): link["weight"] for id in ours for link in ours[id]["links"]}
		    pairs = [(a, b) for a in ids for b in ids]
		    for (a, b), value in zip(pairs, values, strict=True):
		        if ours[b]["memory_bytes"]:
		            agree(f"distance from {a} to {b}", weights[a, f"cpu{b}"], value)
	EOF
}

lstopo() {
	lstopo-no-graphics --disallowed --no-io --of xml "$@" >theirs.xml
}

capture() {
	unpack_capture "$1"
	berth topo --root "$1" --json >ours.json
	add_cpu_folders "$1"
	HWLOC_COMPONENTS=-x86 lstopo --if fsroot --input "$1"
	compare
}

this_machine() {
	berth topo --json >ours.json
	lstopo
	compare
}

for name in sparse-ids memoryless memory-tiers cpuset-v1 cgroup2 64-nodes; do
	with_captures "capture $name" capture "numa-$name"
done
check "this machine" this_machine

finish
