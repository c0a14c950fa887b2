#!/bin/bash
# SPDX-License-Identifier: MIT
# The trace reader and the size parser, through "berth replay".
# shellcheck source=selftests/tools/lib.sh
. "$(dirname "$(readlink -f "$0")")/lib.sh"

cat >clean.csv <<EOF
op,id,size,stream
alloc,0,4096,0
alloc,1,1048576,0
free,0,,0
alloc,2,512000,0
free,1,,0
alloc,0,300,0
free,2,,0
EOF

like_clean() {
	"$@" <clean.csv >variant.csv
	berth replay variant.csv --json |
		holds '[.events, .peak_live, .peak_blocks, .unfreed_bytes] == [7, 1560576, 2, 300]'
}

utf16() {
	printf '%b' "$2"
	sed 's/,/\t/g; s/$/\r/; 1i Größe 表' | iconv -f UTF-8 -t "$1"
}

check "the clean trace" like_clean cat
check "a byte order mark" like_clean sed '1s/^/\xef\xbb\xbf/'
check "a byte order mark before a quote" like_clean sed '1s/^op/\xef\xbb\xbf"op"/'
check "CRLF" like_clean sed 's/$/\r/'
check "CR alone" like_clean tr '\n' '\r'
check "no last line ending" like_clean head -c -1
check "a DOS end of file" like_clean sed -z 's/$/\x1a/'
check "UTF-16LE with tabs" like_clean utf16 UTF-16LE '\xff\xfe'
check "UTF-16BE with tabs" like_clean utf16 UTF-16BE '\xfe\xff'

# A title of pairs that straddle the reader's blocks, a lone surrogate, and a last odd byte.
broken_utf16() {
	printf '\xff\xfe#\0'
	printf '\x3d\xd8\x00\xde%.0s' {1..3000}
	printf '\x00\xdc\x3d\xd8\n\0'
	sed '$a #' | head -c -1 | iconv -f UTF-8 -t UTF-16LE
	printf '\x3d\xd8x'
}
check "UTF-16 with damage outside its columns" like_clean broken_utf16
check "semicolons after a sep line" like_clean sed 's/,/;/g; 1i sep=;'
check "tabs" like_clean tr , '\t'
check "every field quoted" like_clean sed 's/[^,]*/"&"/g'
check "numbers kept as text" like_clean sed 's/[0-9]\+/="&"/g'
check "padding" like_clean sed 's/,/ \xc2\xa0,  /g'
check "upper case" like_clean tr '[:lower:]' '[:upper:]'
check "another column order" like_clean sed -E 's/(.*),(.*),(.*),(.*)/\3,\4,\1,\2/'
check "no stream column" like_clean cut -d, -f1-3
check "short rows" like_clean sed 's/,*,0$//'
check "blank rows and comments" like_clean sed 'a \\n,,,\n  \n# a "note, unclosed'
check "a title above the header" like_clean sed '1i "Run 7, size and id of each op\n,,,'
check "a repeated header" like_clean sed '4i \\xef\xbb\xbfop,id,size,stream'
check "an index column and trailing commas" like_clean sed '1s/^/,/; 1!s/^/7,/; s/$/,,/'
check "a column of text over two lines" like_clean sed '1s/$/,note/; 1!s/$/,"a ""b"",\nfree,1,,0"/'
check "an empty first cell as a spreadsheet marks it" like_clean sed -E 's/(.*),(.*),(.*),(.*)/\3,\1,\2/; s/^,/#N\/A,/'
check "sizes as floats, with NaN" like_clean sed -E '/^alloc/s/,0$/.0,0/; s/,,/,NaN,/'
check "an exponent with every digit" like_clean sed 's/4096/4.096E+03/; s/1048576/1.048576e6/'
check "thousands commas" like_clean sed 's/4096/"4,096"/; s/512000/"512,000"/'
check "thousands points" like_clean sed 's/,/;/g; s/1048576/1.048.576/; s/512000/512.000/'
check "sizes in hex and in units" like_clean sed 's/4096/0x1000/; s/1048576/1 MiB/; s/512000/500K/'
check "a free that repeats its size" like_clean sed 's/free,1,,/free,1,1048576,/; s/,,/,0,/'
check "the version line" like_clean sed '1i # berth-trace 1'

check "columns that have RMM's names beside Berth's" like_clean sed '1s/$/,Action,Pointer/; 1!s/$/,x,0/'

rmm_log() {
	cat >rmm.csv <<-EOF
		Thread,Time,Action,Pointer,Size,Stream
		7,10:00:00.000001,allocate,0x30a000000,4096,0x2
		8,10:00:00.000002,allocate,0x30a001000,1048576,(nil)
		7,10:00:00.000003,allocate failure,(nil),99999999999,0x2
		7,10:00:00.000004,allocate failure,0x0,99999999999,0x2
		8,10:00:00.000005,allocate,0x0,0,0
		8,10:00:00.000006,allocate,(nil),0,0
		8,10:00:00.000007,free,0x0,0,0
		7,10:00:00.000008,free,0x30a000000,4096,0x2
		7,10:00:00.000009,allocate,0x30a000000,256,0
	EOF
	on cuda berth replay rmm.csv --node cuda0 --json |
		holds '[.events, .peak_live, .unfreed_bytes, .streams] == [4, 1052672, 1048832, 2]'
	echo 7,10:00:01.000000,malloc,0x10,1,0 >>rmm.csv
	fails 1 'rmm.csv:11: Action "malloc" is neither allocate nor free' berth replay rmm.csv
}
check "a log of RMM" rmm_log

ids_are_numbers() {
	printf '%s\n' op,id,size alloc,18446744073709551615,1 alloc,18446744073709551614,2 \
		free,0xFFFFFFFFFFFFFFFF alloc,010,4 free,0xa alloc,10,0 | berth replay - --json |
		holds '[.events, .peak_live, .unfreed_blocks, .unfreed_bytes] == [6, 6, 2, 2]'
}
check "ids are 64-bit, decimal or hex, and reusable" ids_are_numbers

header_alone() {
	echo op,id,size | berth replay - --json --plot empty.svg | holds '.events == 0'
	xmllint --noout empty.svg
}
check "a header alone is a trace of no events" header_alone

# refused WORDS TEXT
refused() {
	printf '%b' "$2" >bad.csv
	fails 1 "bad.csv:$1" berth replay bad.csv --json
}

bad_row() {
	check "refused: $2" refused "3: $1" "op,id,size,stream\r\nalloc,1,64,0\r\n$2\r\n"
}

bad_row 'op "malloc" is neither alloc nor free' 'malloc,2,1,0'
bad_row 'op "\x1b[1m\xff" is neither' '\x1b[1m\xff,2,1,0'
bad_row 'id 0x1 is still live from line 2' 'alloc,0x1,1,0'
bad_row 'id 2 is not live' 'free,2,,0'
bad_row 'the free has size 65, but line 2 allocated 64' 'free,1,65,0'
bad_row 'the op is missing' ',,bytes,'
bad_row 'the id is missing' 'alloc,,1,0'
bad_row 'id "7f3a" is not a number' 'alloc,7f3a,1,0'
bad_row 'id "18446744073709551616" does not fit' 'alloc,18446744073709551616,1,0'
bad_row 'id "0x10000000000000000" does not fit' 'alloc,0x10000000000000000,1,0'
bad_row 'id "1.39887E+14" may have been rounded' 'alloc,1.39887E+14,1,0'
bad_row 'the size is missing' 'alloc,2,,0'
bad_row 'size "-1" is negative' 'alloc,2,-1,0'
bad_row 'size "1.5" is not a whole number' 'alloc,2,1.5,0'
bad_row 'size "12abc" is not a size' 'alloc,2,12abc,0'
bad_row 'size "NaN" is not a size' 'alloc,2,NaN,0'
bad_row 'size "4.096" is ambiguous' 'alloc,2,4.096,0'
bad_row 'size "512,000" is ambiguous' 'alloc,2,"512,000",0'
bad_row 'size "1,234,00" is not a size' 'alloc,2,"1,234,00",0'
bad_row 'size "4 MB" is ambiguous' 'alloc,2,4 MB,0'
bad_row 'the live sizes add up to more than 64 bits' 'alloc,2,18446744073709551615,0'
bad_row 'alloc: ' 'alloc,2,9223372036854775807,0'
bad_row 'stream "main" is not a number' 'alloc,2,1,main'
bad_row "field 5, \"0\", lies past the header's 4 columns" 'alloc,2,4,096,0'
bad_row 'a quote is never closed' 'alloc,2,"1,0\nfree,1,,0'
bad_row 'text follows a closing quote' 'alloc,2,"1"2,0'
bad_row 'a NUL byte' 'alloc,2,1\x0000,0'
check "a decimal comma is ambiguous" refused '2: size "4,096" is ambiguous' 'op;id;size\nalloc;1;4,096\n'
check "a spreadsheet's error is no comment" refused '2: size "#REF!"' 'size,op,id\n#REF!,alloc,1\n'
check "a file cut inside a row" refused '2: the file ends inside' 'op,id,size,stream\nalloc,1,40'
check "an empty file" refused '1: the file is empty' ''
check "no header" refused '1: no header' 'alloc,1,64,0\n'
check "a missing column" refused '2: the header has no size column' 'title\nop,id,bytes\n'
check "a column named twice" refused '1: two columns are named size' 'op,id,size,Size\n'
check "a newer format" refused '1: this Berth reads version 1' '# berth-trace 2\nop,id,size\n'
check "a compressed file" refused '1: this is a gzip file' '\x1f\x8b\x08\x00'
check "lines count past a quoted line ending" refused '4: id 9' 'op,id,size,n\nalloc,1,1,"a\nb"\nfree,9\n'
check "a missing file" fails 1 'cannot read nowhere.csv: No such file' berth replay nowhere.csv
check "a folder" fails 1 '.:1: Is a directory' berth replay .

row_limit() {
	printf 'op,id,size\r\n%-65536s\r\n' alloc,1,64 | berth replay - --json | holds '.peak_live == 64'
	refused '2: the row is longer than 65536 bytes' "op,id,size\n$(printf %-65537s alloc,1,64)\n"
}
check "a row holds 65,536 bytes and no more" row_limit

# Prints the peak RSS in KiB. The blocks are empty, so that only the reader's memory counts.
peak_rss() {
	awk -v pairs="$1" 'BEGIN {
		print "op,id,size"
		for (i = 0; i < pairs; i++)
			print "alloc," i "000,0" (i < 100 ? "" : "\nfree," (i - 100) "000")
	}' | command time -o rss -f %M berth replay - --json --plot long.svg |
		holds ".events == 2 * $1 - 100 and .peak_blocks == 101" >&2
	cat rss
}

memory_follows_live_blocks() {
	peak_rss 1000 >short
	peak_rss 300000 >long
	echo "$(cat short) KiB, then $(cat long) KiB"
	[ $(($(cat long) - $(cat short))) -lt 2048 ]
}
check "memory follows live blocks, not the length" memory_follows_live_blocks

sizes() {
	local pair
	for pair in 3145728=3145728 +0x3000AA=3145898 4096K=4194304 4096KiB=4194304 64m=67108864 \
		'64 MiB=67108864' 64Mi=67108864 1.5G=1610612736 .5G=536870912 1.1G=1181116006 \
		1.024G=1099511627 2T=2199023255552 4194304B=4194304; do
		berth replay clean.csv --json --limit "${pair%=*}" | holds ".limit == ${pair#*=}"
	done
	for pair in '=is empty' '0=must be 1 or more' '-1G=is negative' '2GB=is ambiguous' \
		'1,5G=is not a size' 'G=is not a size' '1.5=is not a whole' '4X=is not a size' \
		'1.5.1G=is not a size' 'inf=is not a size' '16384P=does not fit' '1e9=may have been'; do
		fails 2 "--limit \"${pair%=*}\" ${pair#*=}" berth replay clean.csv --limit "${pair%=*}"
	done
}
check "sizes on the command line" sizes

model_sizes() {
	local size
	for size in 67108864 0x4000000 6.7108864e7 64m 64.M 0x40M 6.4e1MiB '64 Mi' .0625G; do
		berth-model mi210x8 --vram "$size" -- berth topo --json | holds '.nodes[-1].memory_bytes == 67108864'
	done
}
check "berth-model reads sizes by the same grammar" model_sizes

finish
