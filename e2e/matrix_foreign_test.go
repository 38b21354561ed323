//go:build sweep

package e2e

import (
	"slices"
	"testing"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

// The tests of spec.source rest on the foreign servers, the digest and the tally, so these are checked by themselves.
func TestMatrixForeignServers(t *testing.T) {
	picked := fw.RedisVersions(t)
	for name, options := range map[string]fw.ForeignOptions{
		"6.2 Sentinels":        {Version: fw.Redis62, Shape: fw.SentinelGroup, Rules: fw.RulesToFollowCluster + " " + fw.RulesToHoldWrites},
		"7.2 cluster":          {Version: fw.Redis72, Shape: fw.RedisCluster},
		"7.4 server":           {Version: fw.Redis74, ReplicaCount: 2, Rules: fw.RulesToFollow},
		"8 Sentinels with TLS": {Version: fw.NewestRedis, Shape: fw.SentinelGroup, Password: "secret", TLS: true},
		"8 cluster with TLS":   {Version: fw.NewestRedis, Shape: fw.RedisCluster, Password: "secret", TLS: true},
		"Valkey 8 Sentinels":   {Valkey: true, Version: fw.OldestVersion, Shape: fw.SentinelGroup, Password: "secret"},
		"Valkey 9 cluster":     {Valkey: true, Version: fw.NewestVersion, Shape: fw.RedisCluster},
	} {
		if !options.Valkey && !slices.Contains(picked, options.Version) {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ns := fw.NewNamespace(t)
			old := ns.StartForeign(t, "old", options)
			if old.Rules != "" {
				account := old.Direct(t, old.Servers[0]).As(fw.ForeignUser, fw.ForeignUserPassword)
				fw.Require(t, ns.Client(t).Answers(account, "INFO replication", "role:master"))
				fw.Require(t, ns.Client(t).Answers(account, "SET key value", "^NOPERM"))
			}
			fieldTTLs := old.Version >= fw.Redis74 && old.Version != fw.OldestVersion
			sample := wire.Sample{FieldTTLs: fieldTTLs, SecondDatabase: old.Shape != fw.RedisCluster}
			want := old.WriteSample(t, sample)

			valkey := ns.StartForeign(t, "valkey", fw.ForeignOptions{Valkey: true})
			valkey.WriteSample(t, sample)
			request := wire.DigestRequest{Target: valkey.Target(), NoStreamCounters: want.LacksStreamCounters()}
			got := fw.Must(fw.Call[wire.Digest](ns.Client(t), wire.PathDigest, request))(t)
			// Its entries were delivered at another time.
			got[`db0 "stream"`] = want[`db0 "stream"`]
			if old.Version == fw.Redis62 {
				delete(got, "library sample")
			}
			fw.Require(t, fw.SameDigest(got, want))

			tally := old.StartTally(t)
			if old.Shape == fw.RedisCluster {
				old.MoveSlots(t, old.Servers[0], old.Servers[1], 100)
			}
			fw.Require(t, fw.Equal("the audit", tally.Audit(t, old.Target()), wire.Discrepancies{}))
			fw.Require(t, fw.Equal("the writes that another server lacks", tally.Audit(t, valkey.Target()).Lost, tally.Stop(t).Acknowledged))

			tally = old.StartTally(t)
			old.Kill(t, old.Servers[0])
			if old.Shape != fw.OneServer {
				old.Await(t, old.Servers[len(old.Servers)/2], "ROLE", fw.AsPrimary)
			}
			old.StartEmpty(t, old.Servers[0])
			tally.AwaitWrites(t)
		})
	}
}
