//go:build sweep

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// lastSlotTag is in slot 16383, which the third shard gives to a fourth.
const lastSlotTag = "{6ZJ}"

func TestLoadReshardGoesInPortions(t *testing.T) {
	in := fw.NewInstance(t, "arch: cluster", fw.OnePod)
	spread := fw.Dataset{Instance: in, Prefix: "key:", Count: 600_000}.Write(t)
	crowded := fw.Dataset{Instance: in, Prefix: lastSlotTag, Count: 50_000}.Write(t)
	fw.Require(t, in.Answers(t, in.DefaultLogin(t), "cache-2-0", "CLUSTER KEYSLOT "+lastSlotTag, "^16383$"))
	in.Undisturbed(t, func() { in.Change(t, "shards: 4") })

	jobs := strings.Join(fw.Must(in.Ask(t, in.Admin(t), "cache-0-0", "CLUSTER", "GETSLOTMIGRATIONS"))(t), " ")
	if moves := strings.Count(jobs, "success"); moves < 3 {
		t.Errorf("50,000 keys went in %d move(s)", moves)
	}
	fw.Require(t, in.Answers(t, in.Admin(t), "cache-2-0", "INFO commandstats", "cmdstat_migrate"))
	spread.Verify(t)
	crowded.Verify(t)
}

func TestLoadReshardWithAModule(t *testing.T) {
	ns := fw.NewNamespace(t)
	provideModule(t, ns)
	in := ns.CreateInstance(t, "cache", "arch: cluster", fw.OnePod, withModule, "config: {cluster-databases: 4, proto-max-bulk-len: 1mb}")
	seeded, who := in.Seed(t), in.DefaultLogin(t)
	inThirdDatabase := func(pod, body string) (string, error) {
		words, err := in.Ask(t, who, pod, "EVAL", "redis.call('SELECT', 3) "+body, "1", lastSlotTag+"big")
		return strings.Join(words, " "), err
	}
	fw.Must(inThirdDatabase("cache-2-0", fmt.Sprintf("for i = 1, 3000 do redis.call('RPUSH', KEYS[1], string.rep(i, %d)) end", 300)))(t)

	in.Undisturbed(t, func() {
		in.Edit(t, "shards: 4")
		in.AwaitStalled(t, v1alpha1.ReasonKeyTooBig, `"\{6ZJ\}big" in database 3.*proto-max-bulk-len`)
		in.Change(t, "config: {proto-max-bulk-len: 16mb}")
	})
	length, err := inThirdDatabase("cache-3-0", "return redis.call('LLEN', KEYS[1])")
	fw.Require(t, errors.Join(err, fw.Equal("the length of the moved list", length, "3000")))
	checkShards(t, in, 4)
	seeded.Verify(t)
}

func TestLoadReshardWithABusyTarget(t *testing.T) {
	in := fw.NewInstance(t, "arch: cluster", fw.VersionSpec(fw.OldestVersion))
	seeded := fw.Dataset{Instance: in, Prefix: "key:", Count: 200_000}.Write(t)
	in.Undisturbed(t, func() {
		in.Edit(t, "shards: 4")
		in.AwaitStatus(t, "to move slots", func(status v1alpha1.ValkeyStatus) error {
			return fw.Matches("the message", status.Message, `shard 3: [1-9]`)
		})
		fw.Require(t, <-in.Begin(t, in.Primary(t, 3), fw.Spinning(7*time.Second)))
	})
	checkShards(t, in, 4)
	seeded.Verify(t)
}
