# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# shellcheck source=../lib/tap.sh
. "$(dirname "${BASH_SOURCE[0]}")/../lib/tap.sh"

readme_example() {
	# shellcheck disable=SC2016 # Markdown's fence
	sed -n '/^```c$/,/^```$/{/^```/!p}' "$BERTH_SRC/README.md"
}

# A make of its own, whatever make or script started the test.
fresh_make() {
	env -u MAKEFLAGS -u O make -s -j"$(nproc)" "$@"
}
