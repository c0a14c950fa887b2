# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Sourced after tap.sh: questions to the JSON of "berth topo".

answer=${scratch:?}/topo.json

load() {
	"$BERTH_BUILD/berth" topo --json "$@" >"$answer"
}

# is EXPECTED FILTER
is() {
	same "$1" "$(jq -cS '
		def cpus: .nodes[] | select(.name | startswith("cpu"));
		def gpus: .nodes[] | select(.name | startswith("amd"));
		def node($name): .nodes[] | select(.name == $name);
		def tally: group_by(.) | map({key: (.[0] | tostring), value: length}) | from_entries;
		def links: [.nodes[].links[] | select(.type != "local" and .type != "none") |
			"\(.type)/\(.weight)"] | tally;
		def grains($from; $to): [node($from).links[] | select(.to == $to).reach[]] as $reach |
			[node($to).regions | to_entries[] |
				select(($reach[.key] // "never") != "never").value.grain];
		'"$2" "$answer")"
}
