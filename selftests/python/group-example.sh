#!/bin/bash
# SPDX-License-Identifier: MIT
# The example of a C and a Python program that share a GPU. Each checks its own bytes.

# shellcheck source=selftests/python/lib.sh
. "$(dirname "$(readlink -f "$0")")/lib.sh"

# Python is not built with the sanitizers, and does not free all that it holds at exit.
cat >"$scratch/python" <<END
#!/bin/sh
LD_PRELOAD="$(ldd "$BERTH_LIBRARY" | awk '/lib[at]san/ { print $3 }') \$LD_PRELOAD" \\
	ASAN_OPTIONS=\$ASAN_OPTIONS:detect_leaks=0 exec "${PYTHON:-/usr/bin/python3}" "\$@"
END
chmod +x "$scratch/python"
export PYTHON=$scratch/python

# shares MACHINE NODE
shares() {
	"$BERTH_BUILD/berth-model" --no-leaks --vram 256M --report "$scratch/report" "$1" -- \
		"$BERTH_SRC/examples/group/share.sh" "$2" | tee "$scratch/said"
	same "chat:asleep, chat:awake, embed:asleep," \
		"$(awk '/weights intact/ { print $1 ":" $4 }' "$scratch/said" | head -n 3 | xargs)"
	same 5 "$(grep -c 'weights intact' "$scratch/said")"
	same "chat:evicted chat:resident embed:evicted embed:resident" "$(awk -v node="$2" \
		'$4 == node { print $3 ":" $6 }' "$scratch/said" | sort | xargs)"
	# The model's own count shows that the two sets of weights were never on the GPU together.
	jq -e '.peak_vram >= 24 * 1048576 and .peak_vram < 40 * 1048576' "$scratch/report"
	same "" "$(ls -A "$BERTH_RUNTIME_DIR")"
}

check "on the KFD model" shares mi210x8 amd0
check "on the CUDA model" shares h100x1 cuda0
finish
