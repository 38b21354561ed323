package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

const (
	// The start of the years 2200 and 2300 in milliseconds, so that no fixture expires.
	farExpiry     = "7258118400000"
	fartherExpiry = "10413792000000"

	// manyElements is too many for a compact encoding.
	manyElements = 600

	sampleLibrary = "#!lua name=sample\nredis.register_function('greet', function() return 'hello' end)"
)

// smallSample has a command a line, with the key as its first argument unless the command has a subcommand.
const smallSample = `SET string unaltered
SET number 12345
SET negative -9223372036854775808
SET expiring value PXAT ` + farExpiry + `
SETBIT bitmap 4099 1
PFADD counter a b c d e
GEOADD places 13.361389 38.115556 palermo 15.087269 37.502669 catania
RPUSH list c a b a
SADD integers 3 1 70000
SADD set x y z
ZADD ranking 1.5 a -inf b inf c 0.1 d
HSET hash name value other 7
PEXPIREAT hash ` + fartherExpiry + `
XADD stream 1-1 kind first
XADD stream 2-0 kind second extra field
XADD stream 3-0 kind third
XADD stream 4-0 kind fourth
XADD stream 5-0 kind fifth
XGROUP CREATE stream workers 0
XGROUP CREATE stream latecomers 4-0
XGROUP CREATECONSUMER stream workers idle
XREADGROUP GROUP workers alice COUNT 2 STREAMS stream >
XREADGROUP GROUP workers bob COUNT 1 STREAMS stream >
XACK stream workers 1-1
XCLAIM stream workers bob 0 2-0 RETRYCOUNT 5
XDEL stream 5-0
XGROUP CREATE empty-stream waiting $ MKSTREAM`

const fieldTTLSample = `HSET session token abc refresh def user 7
HPEXPIREAT session ` + farExpiry + ` FIELDS 1 token
HPEXPIREAT session ` + fartherExpiry + ` FIELDS 1 refresh
HPEXPIREAT big-hash ` + farExpiry + ` FIELDS 2 element-1 element-599`

const secondDatabaseSample = `SET elsewhere value
MOVE elsewhere 3`

func sampleCommands(sample wire.Sample) [][]string {
	commands := [][]string{
		{"SET", "binary\x00\xff\r\n key", "\x00\x01\xfe\r\n"},
		{"SET", "", "the empty key"},
		{"SET", "empty", ""},
		{"SET", "long", strings.Repeat("compressible ", 5000)},
	}
	list, set, ranking, hash := []string{"RPUSH", "big-list"}, []string{"SADD", "big-set"}, []string{"ZADD", "big-ranking"}, []string{"HSET", "big-hash"}
	for i := range manyElements {
		number := strconv.Itoa(i)
		element := "element-" + number
		list, set = append(list, strings.Repeat(element, 3)), append(set, element)
		ranking, hash = append(ranking, number+".25", element), append(hash, element, number)
	}
	commands = append(commands, list, set, ranking, hash)
	// These reach every shard, and every range of slots that a reshard moves.
	for i := range 60 {
		commands = append(commands, []string{"SET", fmt.Sprintf("spread:%d", i), strconv.Itoa(i), "PXAT", farExpiry})
	}

	script := smallSample
	if sample.FieldTTLs {
		script += "\n" + fieldTTLSample
	}
	if sample.SecondDatabase {
		script += "\n" + secondDatabaseSample
	}
	for line := range strings.Lines(script) {
		commands = append(commands, strings.Fields(line))
	}
	return commands
}

func writeSample(ctx context.Context, sample wire.Sample) (nothing, error) {
	client := connect(sample.Target, commandTimeout)
	defer client.Close()
	for _, command := range sampleCommands(sample) {
		if _, err := run(ctx, client.Process, command); err != nil {
			return nothing{}, fmt.Errorf("%q: %w", command[:2], err)
		}
	}
	return nothing{}, forEachPrimary(ctx, client, func(ctx context.Context, primary *redis.Client) error {
		if err := primary.FunctionLoad(ctx, sampleLibrary).Err(); !isUnknownCommand(err) {
			return err
		}
		return nil
	})
}

// forEachPrimary visits the primaries of a cluster at the same time.
func forEachPrimary(ctx context.Context, client redis.UniversalClient, visit func(context.Context, *redis.Client) error) error {
	if cluster, ok := client.(*redis.ClusterClient); ok {
		return cluster.ForEachMaster(ctx, visit)
	}
	return visit(ctx, client.(*redis.Client))
}
