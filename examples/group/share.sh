#!/bin/bash
# SPDX-License-Identifier: MIT
# share.sh [NODE]: a C program with 24 MiB of weights and a Python one with 16 share 32 MiB of NODE.
#
#   make all build/examples/group/chat
#   build/berth-model mi210x8 -- examples/group/share.sh amd0
set -euo pipefail

node=${1:-cpu0}
here=$(dirname "$(readlink -f "$0")")
build=${BERTH_BUILD:-$here/../../build}
export PATH=$build:$PATH BERTH_LIBRARY=$build/libberth.so PYTHONPATH=$here/../../adapters/python
export BERTH_GROUP=demo-$$

pipes=$(mktemp -d)
mkfifo "$pipes"/{chat,embed}.{in,out}
# A limit outlives the group's members, so it is removed at the end.
trap 'rm -r "$pipes"; berth limit "$node" 0' EXIT
berth limit "$node" 32M

hear() { head -n 1 <&"$1" | grep .; }

"$build/examples/group/chat" "$node" <"$pipes/chat.in" >"$pipes/chat.out" &
chat=$!
exec {to_chat}>"$pipes/chat.in" {from_chat}<"$pipes/chat.out"
hear "$from_chat"

"${PYTHON:-python3}" "$here/embed.py" "$node" <"$pipes/embed.in" >"$pipes/embed.out" &
embed=$!
exec {to_embed}>"$pipes/embed.in" {from_embed}<"$pipes/embed.out"
hear "$from_embed"

ask_chat() { echo >&"$to_chat" && hear "$from_chat"; }
ask_embed() { echo >&"$to_embed" && hear "$from_embed"; }

ask_chat
ask_chat
ask_embed

printf '\n$ berth ps\n'
berth ps
printf '\n$ berth sleep %d --tier disk; berth wake %d; berth ps\n' $embed $chat
berth sleep $embed --tier disk
berth wake $chat
berth ps
echo

# Both get a request at once. If the other one has the room pinned, each waits for its turn.
echo >&"$to_chat"
echo >&"$to_embed"
hear "$from_chat"
hear "$from_embed"

exec {to_chat}>&- {to_embed}>&-
wait $embed
wait $chat
