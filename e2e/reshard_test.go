package e2e

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

const slotCount = 16384

// slotOwners gives the shard of each slot, as the status reports it.
func slotOwners(t testing.TB, in *fw.Instance) map[int]int32 {
	t.Helper()
	owners := map[int]int32{}
	for _, member := range in.Get(t).Status.Members {
		for _, span := range strings.FieldsFunc(member.Slots, func(r rune) bool { return r == ',' || r == ' ' }) {
			bounds := strings.Split(span, "-")
			first, last := fw.Must(strconv.Atoi(bounds[0]))(t), fw.Must(strconv.Atoi(bounds[len(bounds)-1]))(t)
			for slot := first; slot <= last; slot++ {
				owners[slot] = member.Shard
			}
		}
	}
	fw.Require(t, fw.Equal("the number of slots", len(owners), slotCount))
	return owners
}

// checkShards shows that exactly that many shards exist, and that they share the slots evenly.
func checkShards(t testing.TB, in *fw.Instance, shards int) {
	t.Helper()
	sizes := map[int32]int{}
	for _, shard := range slotOwners(t, in) {
		sizes[shard]++
	}
	for shard := range int32(shards) {
		if extra := sizes[shard] - slotCount/shards; extra < 0 || extra > 1 {
			t.Fatalf("the slots of %d shards are spread as %v", shards, sizes)
		}
	}
	beyond := fmt.Sprintf("%s-%d", in.Name, shards)
	in.NS.AwaitAbsent(t, fw.StatefulSets, beyond)
	in.NS.AwaitAbsent(t, fw.Budgets, beyond)
	in.NS.AwaitAbsent(t, fw.Services, beyond+"-0")
	in.AwaitAll(t, in.DefaultLogin(t), "CLUSTER INFO", fmt.Sprintf(`cluster_known_nodes:%d\b`, in.Get(t).Status.DesiredMembers))
}

// reshard goes between three shards and four, which takes moving a quarter of the slots and no more.
func reshard(t testing.TB, in *fw.Instance, shards int) {
	t.Helper()
	before := slotOwners(t, in)
	in.UnderLedger(t, fw.KeepsAcknowledged, func() { in.Change(t, fmt.Sprintf("shards: %d", shards)) })
	checkShards(t, in, shards)
	moved := 0
	for slot, shard := range slotOwners(t, in) {
		if shard != before[slot] {
			moved++
		}
	}
	fw.Require(t, fw.Equal("the number of slots moved", moved, slotCount/4))
}

func TestReshard(t *testing.T) {
	t.Parallel()
	in := fw.NewInstance(t, "arch: cluster")
	seeded, admin := fw.Dataset{Instance: in, Prefix: "big:", Count: 20_000, Size: 4000}.Write(t), in.Admin(t)

	fw.Step(t, "out, with functions and users", func(t *testing.T) {
		const library = "#!lua name=greetings\nserver.register_function('greet', function() return 'hello' end)"
		for _, primary := range in.Primaries(t) {
			fw.Must(in.Ask(t, admin, primary, "FUNCTION", "LOAD", library))(t)
		}
		reshard(t, in, 4)
		fw.Require(t, errors.Join(in.Answers(t, admin, in.Primary(t, 3), "FCALL greet 0", "^hello$"), in.AllAnswer(t, admin, "PING", fw.Pong)))
		seeded.Verify(t)
	})
	fw.Step(t, "not in while the data would not fit", func(t *testing.T) {
		// Each shard holds about 20 MB, and would gain a third of that.
		const headroom = 3 << 20
		var used int64
		for _, primary := range in.Primaries(t) {
			used = max(used, in.InfoNumber(t, primary, "used_memory"))
		}
		in.Edit(t, fmt.Sprintf("{shards: 3, config: {maxmemory: '%d'}}", used+headroom))
		in.AwaitStalled(t, v1alpha1.ReasonDataDoesNotFit, `\d.*\d`)
		in.Change(t, "{shards: 4, config: null}")
		checkShards(t, in, 4)
	})
	fw.Step(t, "in, after failovers", func(t *testing.T) {
		in.Promote(t, in.Replica(t, 0))
		in.Promote(t, in.Replica(t, 3))
		reshard(t, in, 3)
		seeded.Verify(t)
	})
	fw.Step(t, "back again midway, with a failover", func(t *testing.T) {
		in.UnderLedger(t, fw.KeepsAcknowledged, func() {
			in.Edit(t, "shards: 4")
			in.AwaitStatus(t, "to start moving slots", func(status v1alpha1.ValkeyStatus) error {
				for _, member := range status.Members {
					if member.Shard == 3 && member.Slots != "" {
						return nil
					}
				}
				return fw.Matches("the message", status.Message, "moving slots")
			})
			in.Edit(t, "shards: 3")
			fw.PodDeleted.Inject(t, in, in.Primary(t, 0))
		})
		checkShards(t, in, 3)
		seeded.Verify(t)
	})
}
