#!/usr/bin/env bash
# Makes the snapshots in redis-8.8, with the redis-server and redis-cli of Redis 8.8 on the PATH. They hold the sample of
# redis-7.2 with fields that expire: dump.rdb as one server, and shard-*.rdb as a cluster whose slots are scattered.
set -euo pipefail
cd "$(dirname "$0")"
work=$(mktemp -d)
trap 'kill $(jobs -p); wait; rm -r "$work"' EXIT
cc -shared -fPIC -nostdlib -o "$work/notes.so" ../../pkg/internal/rdb/testdata/notes.c

cli() { redis-cli -e -p "2790$1" "${@:2}"; }
start() {
	redis-server --bind 127.0.0.1 --port "2790$1" --dir "$work" --dbfilename "$1.rdb" --cluster-config-file "$1.conf" \
		--save '' --loadmodule "$work/notes.so" "${@:2}" >/dev/null &
	until cli "$1" ping &>/dev/null; do sleep 0.1; done
}
save() { cli "$1" save && cp "$work/$1.rdb" "redis-8.8/$2"; }

cp redis-7.2/dump.rdb "$work/0.rdb"
start 0
cli 0 hset session token abc refresh def user 7
cli 0 hpexpireat session 7258118400000 fields 1 token
cli 0 hpexpireat big-hash 7258118400000 fields 2 element-1 element-599
save 0 dump.rdb

for node in 1 2 3 4; do
	start $node --cluster-enabled yes
	cli 0 function dump | head -c -1 | cli $node -x function restore
	cli $node cluster meet 127.0.0.1 27901
done
cli 1 cluster addslots $(seq 1 2 9999)
cli 2 cluster addslots $(seq 2 2 9999) $(seq 15000 16383)
cli 3 cluster addslots 0 $(seq 10001 14999)
cli 4 cluster addslots 10000 # No key is in it.
for node in 1 2 3 4; do
	until cli $node cluster info | grep -q cluster_state:ok; do sleep 0.1; done
done
redis-cli --cluster import 127.0.0.1:27901 --cluster-from 127.0.0.1:27900 --cluster-copy
# The import cuts a key's name at a zero byte, and so misses this one. Only the owner of its slot takes it.
for node in 1 2 3; do echo "migrate 127.0.0.1 2790$node"' "binary\x00\xff\r\n key" 0 5000 copy'; done | redis-cli -p 27900 | grep -x OK
for node in 1 2 3 4; do save $node shard-$node.rdb; done

cli 0 flushall
cli 0 vadd vectors values 2 1 0 east
save 0 vectors.rdb
