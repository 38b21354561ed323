package e2e

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

const slotCount = 16384

// slotOwners gives the shard of each slot, as the status reports it.
func (in *instance) slotOwners(t testing.TB) map[int]int32 {
	t.Helper()
	owners := map[int]int32{}
	for _, member := range in.get(t).Status.Members {
		for _, span := range strings.FieldsFunc(member.Slots, func(r rune) bool { return r == ',' || r == ' ' }) {
			bounds := strings.Split(span, "-")
			first, last := must(strconv.Atoi(bounds[0]))(t), must(strconv.Atoi(bounds[len(bounds)-1]))(t)
			for slot := first; slot <= last; slot++ {
				owners[slot] = member.Shard
			}
		}
	}
	require(t, equal("the number of slots", len(owners), slotCount))
	return owners
}

// checkShards shows that exactly that many shards exist, and that they share the slots evenly.
func checkShards(t testing.TB, in *instance, shards int) {
	t.Helper()
	sizes := map[int32]int{}
	for _, shard := range in.slotOwners(t) {
		sizes[shard]++
	}
	for shard := range int32(shards) {
		if extra := sizes[shard] - slotCount/shards; extra < 0 || extra > 1 {
			t.Fatalf("the slots of %d shards are spread as %v", shards, sizes)
		}
	}
	beyond := fmt.Sprintf("%s-%d", in.name, shards)
	in.ns.awaitAbsent(t, statefulSets, beyond)
	in.ns.awaitAbsent(t, budgets, beyond)
	in.ns.awaitAbsent(t, services, beyond+"-0")
	in.awaitAll(t, in.defaultLogin(t), "CLUSTER INFO", fmt.Sprintf(`cluster_known_nodes:%d\b`, in.get(t).Status.DesiredMembers))
}

// reshard goes between three shards and four, which takes moving a quarter of the slots and no more.
func reshard(t testing.TB, in *instance, shards int) {
	t.Helper()
	before := in.slotOwners(t)
	in.underLedger(t, keepsAcknowledged, func() { in.change(t, fmt.Sprintf("shards: %d", shards)) })
	checkShards(t, in, shards)
	moved := 0
	for slot, shard := range in.slotOwners(t) {
		if shard != before[slot] {
			moved++
		}
	}
	require(t, equal("the number of slots moved", moved, slotCount/4))
}

func TestReshard(t *testing.T) {
	t.Parallel()
	in := newInstance(t, "arch: cluster")
	seeded, admin := dataset{in: in, prefix: "big:", count: 20_000, size: 4000}.write(t), in.admin(t)

	step(t, "out, with functions and users", func(t *testing.T) {
		const library = "#!lua name=greetings\nserver.register_function('greet', function() return 'hello' end)"
		for _, primary := range in.primaries(t) {
			must(in.ask(t, admin, primary, "FUNCTION", "LOAD", library))(t)
		}
		reshard(t, in, 4)
		require(t, errors.Join(in.answers(t, admin, in.primary(t, 3), "FCALL greet 0", "^hello$"), in.allAnswer(t, admin, "PING", pong)))
		seeded.verify(t)
	})
	step(t, "not in while the data would not fit", func(t *testing.T) {
		// Each shard holds about 20 MB, and would gain a third of that.
		const headroom = 3 << 20
		var used int64
		for _, primary := range in.primaries(t) {
			used = max(used, in.infoNumber(t, primary, "used_memory"))
		}
		in.edit(t, fmt.Sprintf("{shards: 3, config: {maxmemory: '%d'}}", used+headroom))
		in.awaitStalled(t, v1alpha1.ReasonDataDoesNotFit, `\d.*\d`)
		in.change(t, "{shards: 4, config: null}")
		checkShards(t, in, 4)
	})
	step(t, "in, after failovers", func(t *testing.T) {
		in.promote(t, in.replica(t, 0))
		in.promote(t, in.replica(t, 3))
		reshard(t, in, 3)
		seeded.verify(t)
	})
	step(t, "back again midway, with a failover", func(t *testing.T) {
		in.underLedger(t, keepsAcknowledged, func() {
			in.edit(t, "shards: 4")
			in.awaitStatus(t, "to start moving slots", func(status v1alpha1.ValkeyStatus) error {
				for _, member := range status.Members {
					if member.Shard == 3 && member.Slots != "" {
						return nil
					}
				}
				return matches("the message", status.Message, "moving slots")
			})
			in.edit(t, "shards: 3")
			podDeleted.inject(t, in, in.primary(t, 0))
		})
		checkShards(t, in, 3)
		seeded.verify(t)
	})
}
