#!/usr/bin/env bash
# Makes the snapshots in this folder with real servers.
# Usage: make.sh FOLDER, where FOLDER/redis6.2/bin and so on hold redis-server and redis-cli, as conda-forge installs them.
set -euo pipefail
servers=$(realpath "$1")
cd "$(dirname "$0")"
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cc -shared -fPIC -nostdlib -o "$work/notes.so" notes.c

# snapshot FILE VERSION [OPTION...] saves what the commands on standard input make.
snapshot() {
	local file=$1 bin=$servers/redis$2/bin
	shift 2
	# The low limits give small values the encodings of large ones.
	"$bin/redis-server" --port 0 --unixsocket "$work/sock" --dir "$work" --save '' --hash-max-ziplist-entries 4 \
		--zset-max-ziplist-entries 4 --list-max-ziplist-size 4 --stream-node-max-entries 2 "$@" >/dev/null &
	until "$bin/redis-cli" -s "$work/sock" ping &>/dev/null; do sleep 0.1; done
	{ cat; echo SHUTDOWN SAVE; } | "$bin/redis-cli" -s "$work/sock" | { ! grep -E '^(ERR|CLUSTERDOWN)'; }
	wait
	mv "$work/dump.rdb" "$file"
}

library='FUNCTION LOAD "#!lua name=sample\nredis.register_function(\"greet\", function() return \"hello\" end)"'

snapshot redis-6.2.rdb 6.2 --maxmemory-policy allkeys-lru <common.txt
{ cat common.txt; echo "$library"; } | snapshot redis-7.2.rdb 7.2 --maxmemory-policy allkeys-lfu
for version in 7.4 8.6 8.8; do
	{ cat common.txt expiry.txt; echo "$library"; } | snapshot "redis-$version.rdb" "$version"
done
for version in 8.6 8.8; do
	printf '%s\n' 'XADD deduplicated IDMP producer one * a b' 'XADD tuned 1-1 a b' 'XCFGSET tuned IDMP-MAXSIZE 5' |
		snapshot "idmp-$version.rdb" "$version"
done
printf '%s\n' 'CLUSTER ADDSLOTSRANGE 0 16383' 'DEBUG SLEEP 2.5' 'DEBUG SLEEP 0.2' 'PING' 'SET a 1' 'SET b 2' |
	snapshot cluster.rdb 7.4 --cluster-enabled yes --bind 127.0.0.1 --cluster-port 27999 --enable-debug-command yes
printf '%s\n' 'VADD vectors VALUES 2 1 0 east' | snapshot modules.rdb 8.8 --loadmodule "$work/notes.so"
printf '%s\n' 'ARSET sparse 0 x' | snapshot array.rdb 8.8
printf '%s\n' 'XADD released 1-1 a b' 'XGROUP CREATE released g 0' 'XREADGROUP GROUP g c STREAMS released >' \
	'XNACK released g FAIL IDS 1 1-1' | snapshot xnack.rdb 8.8

disputed() {
	local line small large
	small=$(head -c 16378 /dev/zero | tr '\0' x) large=$(head -c 2097146 /dev/zero | tr '\0' x)
	while read -r line; do
		line=${line//SMALL/$small}
		echo "${line//LARGE/$large}"
	done <disputed.txt
}
disputed | snapshot disputed-7.2.rdb 7.2
{ disputed; echo 'HPEXPIREAT hash 7258118400000 FIELDS 1 after'; } | snapshot disputed-8.8.rdb 8.8
