# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Sourced: installs what a list of Debian packages names and the machine lacks.

export BERTH_CLIENTS=${BERTH_CLIENTS:-${XDG_CACHE_HOME:-$HOME/.cache}/berth/clients}

# Prints the packages in the given files. "a|b" means the first that the distribution has.
# "package/path" means only that program of the package; see unpack_program.
listed_packages() {
	sed 's/#.*//' "$@" | tr -s '[:space:]' '\n' | sed '/^$/d' | sort -u
}

package_installed() {
	local name
	if [[ $1 == */* ]]; then
		PATH=$PATH:$BERTH_CLIENTS/bin command -v "${1##*/}" >/dev/null
		return
	fi
	for name in ${1//|/ }; do
		dpkg-query -W -f '${Status}\n' "$name" 2>/dev/null | grep -q 'ok installed' && return
	done
	return 1
}

available_name() {
	local name
	for name in ${1//|/ }; do
		if apt-cache show "$name" 2>/dev/null | grep '^Filename:' >/dev/null; then
			echo "$name"
			return
		fi
	done
	echo "This distribution has no $1; going on without it." >&2
}

as_root() {
	if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

# unpack_program PACKAGE/PATH: puts it in $BERTH_CLIENTS/bin. Installing would start a server.
unpack_program() (
	local folder

	folder=$(mktemp -d)
	trap 'rm -rf "$folder"' EXIT
	mkdir -p "$BERTH_CLIENTS/bin"
	# Newer releases have such a program in a package of its own name.
	(cd "$folder" && apt-get -qq download "$(available_name "${1##*/}|${1%%/*}")" 2>&1 |
		sed '/^W: Download is performed unsandboxed/d' >&2)
	dpkg-deb --fsys-tarfile "$folder"/*.deb | tar -x -C "$folder" "./${1#*/}"
	mv "$folder/${1#*/}" "$BERTH_CLIENTS/bin/"
)

# install_packages FILE...
install_packages() {
	local package missing=() names=()

	if ! command -v apt-get >/dev/null; then
		echo "This is not Debian or Ubuntu. If the build fails, install your system's" \
			"equivalents of: $(listed_packages "$@" | xargs)" >&2
		return
	fi
	for package in $(listed_packages "$@"); do
		package_installed "$package" || missing+=("$package")
	done
	[ ${#missing[@]} -eq 0 ] && return
	if [ "$(id -u)" -ne 0 ] && ! command -v sudo >/dev/null; then
		echo "As root, install these and run this again: ${missing[*]}" >&2
		return 1
	fi
	echo "Installing ${missing[*]}"
	as_root apt-get -qq update
	for package in "${missing[@]}"; do
		if [[ $package == */* ]]; then
			unpack_program "$package" || echo "Going on without $package." >&2
		else
			mapfile -t -O ${#names[@]} names < <(available_name "$package")
		fi
	done
	[ ${#names[@]} -eq 0 ] || as_root env DEBIAN_FRONTEND=noninteractive \
		apt-get -qq install -y --no-install-recommends "${names[@]}" >/dev/null
}

# install_test_packages FILE...: those, and all that building and running the quick selftests need.
install_test_packages() {
	local top=${BASH_SOURCE[0]%/*}/../..

	install_packages "$top"/{,selftests/,selftests/*/,examples/*/}packages "$@"
}

# create_client FOLDER WORD...: makes one conda environment, and keeps none of its downloads.
create_client() (
	local prefix=$1 word specs=() alone='' free
	shift

	for word; do
		case $word in
		--free-gb=*)
			free=$(df --output=avail -B1GB "$BERTH_CLIENTS" | tail -n 1)
			if ((free < ${word#*=})); then
				echo "the disk has under ${word#*=} GB free"
				return 1
			fi
			;;
		--no-deps) alone=yes ;;
		CONDA_OVERRIDE_*) export "${word?}" ;;
		*) specs+=("$word") ;;
		esac
	done
	export CONDA_PKGS_DIRS=$prefix.downloads
	trap 'rm -rf "$CONDA_PKGS_DIRS"' EXIT
	# micromamba's own --no-deps still fails on a dependency that is missing. An address does not.
	if [ "$alone" ]; then
		mapfile -t specs < <(for word in "${specs[@]}"; do
			micromamba search --json --override-channels -c conda-forge "$word" |
				sed -n 's/^ *"url": "\(.*\)".*/\1/p' | head -n 1
		done)
	fi
	if [ ${#specs[@]} -eq 0 ] || ! micromamba create -y -q -p "$prefix" --override-channels \
		-c conda-forge "${specs[@]}" >/dev/null; then
		echo "micromamba could not install it"
		return 1
	fi
)

# install_clients FILE...: optional third-party programs from conda-forge. Each line is
# "NAME SPEC...", and goes to $BERTH_CLIENTS/NAME. Their tests skip without them, and
# $BERTH_CLIENTS/NAME.missing then says why. These may stand among the specs:
#   --free-gb=N            install only on a disk with so much room
#   --no-deps              install the named packages alone
#   CONDA_OVERRIDE_NAME=V  tell the solver that the machine has something, such as a GPU's driver
install_clients() {
	local name specs words prefix reason

	if ! command -v micromamba >/dev/null; then
		echo "No micromamba: what needs a program from conda-forge will be skipped." >&2
		return
	fi
	mkdir -p "$BERTH_CLIENTS"
	sed 's/#.*//; /^[[:space:]]*$/d' "$@" </dev/null | sort -u | while read -r name specs; do
		prefix=$BERTH_CLIENTS/$name
		[ "$(cat "$prefix/.specs" 2>/dev/null)" = "$specs" ] && continue
		echo "Installing $name from conda-forge: $specs"
		rm -rf "$prefix" "$prefix.missing"
		read -ra words <<<"$specs"
		if reason=$(create_client "$prefix" "${words[@]}" </dev/null); then
			echo "$specs" >"$prefix/.specs"
		else
			echo "$reason" >"$prefix.missing"
			echo "What needs $name will be skipped: $reason." >&2
		fi
	done
}
