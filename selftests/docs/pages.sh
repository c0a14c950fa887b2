#!/bin/bash
# SPDX-License-Identifier: MIT
# The manual keeps to its length, and what it points to is there.
# shellcheck source=../lib/tap.sh
. "$(dirname "$(realpath "$0")")/../lib/tap.sh"
cd "$BERTH_SRC" || exit

most_words=16000
mapfile -t pages < <(find . -name '*.md' -not -path './build*' -not -path './.*')

is_short() {
	local words

	words=$(cat README.md docs/*.md | wc -w)
	echo "the README and docs/*.md have $words words"
	[ "$words" -le "$most_words" ]
}

# anchors PAGE: its headings, as GitHub spells them in a link.
anchors() {
	sed -n 's/^#\+ //p' "$1" | tr '[:upper:] ' '[:lower:]-' | tr -cd '[:alnum:]_\n-'
}

broken_links() {
	local page link file

	for page in "${pages[@]}"; do
		for link in $(grep -oP '\]\(\K[^):]+(?=\))' "$page" || true); do
			file=$page
			[[ $link == '#'* ]] || file=$(dirname "$page")/${link%%#*}
			if [ ! -e "$file" ]; then
				echo "$page: $link"
			elif [[ $link == *'#'* ]] && ! anchors "$file" | grep -xF -- "${link#*#}" >/dev/null; then
				echo "$page: $link"
			fi
		done
	done
}

unlisted_pages() {
	local page

	for page in docs/*.md; do
		grep -qF "]($page)" README.md || echo "$page"
	done
}

# Each "berth_name()" and "berth_name(3)" in the pages must be one that man finds.
missing_man_pages() {
	local name section

	scripts/install-man "$scratch/man"
	grep -ohP '\bberth[\w-]*\(\d?\)' "${pages[@]}" | sed 's/()/(3)/' | sort -u |
		while IFS='()' read -r name section; do
			[ -e "$scratch/man/man$section/$name.$section" ] || echo "$name($section)"
		done
}

# Each BERTH_NAME in the pages must be one that the sources know, or the start of one.
unknown_names() {
	local name

	grep -rohE '\bBERTH_[A-Z0-9_]+' --include='*.[ch]' --include='*.py' --include='*.sh' \
		--exclude-dir='build*' . | sort -u >"$scratch/known"
	grep -ohP '\bBERTH_[A-Z0-9_]+' "${pages[@]}" | sort -u | while read -r name; do
		grep -q "^$name" "$scratch/known" || echo "$name"
	done
}

# The list has a machine or a quirk at the start of each indented line.
undocumented_model_settings() {
	local name

	sed 's/\\-/-/g; s/\\f[BP]/ /g' man/berth-model.1 >"$scratch/berth-model"
	"$BERTH_BUILD/berth-model" --list | awk '/^  / { print $1 }' | while read -r name; do
		grep -qw -- "$name" "$scratch/berth-model" || echo "$name"
	done
}

check "the manual has at most $most_words words" is_short
check "every link leads somewhere" same "" "$(broken_links)"
check "the README lists every page" same "" "$(unlisted_pages)"
check "every call that is named has a man page" same "" "$(missing_man_pages)"
check "every constant and variable that is named exists" same "" "$(unknown_names)"
check "berth-model(1) has every machine and quirk" same "" "$(undocumented_model_settings)"
finish
