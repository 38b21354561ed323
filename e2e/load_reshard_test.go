//go:build sweep

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// lastSlotTag is in slot 16383, which the third shard gives to a fourth.
const lastSlotTag = "{6ZJ}"

func TestLoadReshardGoesInPortions(t *testing.T) {
	in := newInstance(t, "arch: cluster", onePod)
	spread := dataset{in: in, prefix: "key:", count: 600_000}.write(t)
	crowded := dataset{in: in, prefix: lastSlotTag, count: 50_000}.write(t)
	require(t, in.answers(t, in.defaultLogin(t), "cache-2-0", "CLUSTER KEYSLOT "+lastSlotTag, "^16383$"))
	in.undisturbed(t, func() { in.change(t, "shards: 4") })

	jobs := strings.Join(must(in.ask(t, in.admin(t), "cache-0-0", "CLUSTER", "GETSLOTMIGRATIONS"))(t), " ")
	if moves := strings.Count(jobs, "success"); moves < 3 {
		t.Errorf("50,000 keys went in %d move(s)", moves)
	}
	require(t, in.answers(t, in.admin(t), "cache-2-0", "INFO commandstats", "cmdstat_migrate"))
	spread.verify(t)
	crowded.verify(t)
}

func TestLoadReshardWithAModule(t *testing.T) {
	ns := newNamespace(t)
	ns.provideModule(t)
	in := ns.createInstance(t, "cache", "arch: cluster", onePod, withModule, "config: {cluster-databases: 4, proto-max-bulk-len: 1mb}")
	seeded, who := in.seed(t), in.defaultLogin(t)
	inThirdDatabase := func(pod, body string) (string, error) {
		words, err := in.ask(t, who, pod, "EVAL", "redis.call('SELECT', 3) "+body, "1", lastSlotTag+"big")
		return strings.Join(words, " "), err
	}
	must(inThirdDatabase("cache-2-0", fmt.Sprintf("for i = 1, 3000 do redis.call('RPUSH', KEYS[1], string.rep(i, %d)) end", 300)))(t)

	in.undisturbed(t, func() {
		in.edit(t, "shards: 4")
		in.awaitStalled(t, v1alpha1.ReasonKeyTooBig, `"\{6ZJ\}big" in database 3.*proto-max-bulk-len`)
		in.change(t, "config: {proto-max-bulk-len: 16mb}")
	})
	length, err := inThirdDatabase("cache-3-0", "return redis.call('LLEN', KEYS[1])")
	require(t, errors.Join(err, equal("the length of the moved list", length, "3000")))
	checkShards(t, in, 4)
	seeded.verify(t)
}

func TestLoadReshardWithABusyTarget(t *testing.T) {
	in := newInstance(t, "arch: cluster", versionSpec(oldestVersion))
	seeded := dataset{in: in, prefix: "key:", count: 200_000}.write(t)
	in.undisturbed(t, func() {
		in.edit(t, "shards: 4")
		in.awaitStatus(t, "to move slots", func(status v1alpha1.ValkeyStatus) error {
			return matches("the message", status.Message, `shard 3: [1-9]`)
		})
		require(t, <-in.begin(t, in.primary(t, 3), spinning(7*time.Second)))
	})
	checkShards(t, in, 4)
	seeded.verify(t)
}
