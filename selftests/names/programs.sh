#!/bin/bash
# SPDX-License-Identifier: MIT
# berth-model and the Python package spell a name as the library does. The tests of the berth
# command are in selftests/tools.
# shellcheck source=../lib/tap.sh
. "$(dirname "$(realpath "$0")")/../lib/tap.sh"
cd "$scratch" || exit

export PYTHONPATH=$BERTH_SRC/adapters/python BERTH_LIBRARY=$BERTH_BUILD/libberth.so
export PYTHONDONTWRITEBYTECODE=1
python=${PYTHON:-/usr/bin/python3}
odd=$'a\e[31m\n\xe2\x80\xaeé'
shown='a\x1b[31m\x0a\xe2\x80\xaeé'
echo junk >"$odd"

# refuses COMMAND...: it fails, and shows the name as text.
refuses() {
	if "$@" >said 2>&1; then return 1; fi
	grep -F "$shown" said
	! grep $'\e' said
}

in_python() {
	refuses "$python" -c "import berth, sys; name = sys.argv[1]; $1" "$odd"
}

check "berth-model: a machine" refuses "$BERTH_BUILD/berth-model" "$odd" -- true
check "berth-model: a command" refuses "$BERTH_BUILD/berth-model" h100x1 -- "$odd"
check "berth-model: a quirk" refuses "$BERTH_BUILD/berth-model" --set "$odd" h100x1 -- true
check "berth-model: an option" refuses "$BERTH_BUILD/berth-model" "--$odd" h100x1 -- true
check "berth-snapshot: a file" refuses "$python" -m berth.snapshot "$odd"
check "berth-snapshot: an argument too many" refuses "$python" -m berth.snapshot a "$odd"
check "Python: a pool" in_python 'berth.Pool(name, limit="2M").alloc("8M")'
check "Python: a damaged file" in_python 'berth.Pool().load(name, "numpy")'
check "Python: a missing file" in_python 'berth.Pool().load(name + "-missing", "numpy")'
finish
