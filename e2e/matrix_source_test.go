//go:build sweep

package e2e

import (
	"slices"
	"testing"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

// The sample arrives in the snapshot, and then once more in the stream.
func TestMatrixSources(t *testing.T) {
	const mover = fw.RulesToFollowCluster + " " + fw.RulesToHoldWrites
	const replica, failover, cluster, five = "arch: replica", "arch: failover", "{arch: cluster, replicasPerShard: 0}", "{arch: cluster, shards: 5, replicasPerShard: 0}"
	picked := fw.RedisVersions(t)
	for name, c := range map[string]struct {
		source fw.ForeignOptions
		target string
	}{
		"6.2 Sentinels into cluster":       {fw.ForeignOptions{Version: fw.Redis62, Shape: fw.SentinelGroup, Password: "secret", Rules: mover}, cluster},
		"6.2 cluster into replica":         {fw.ForeignOptions{Version: fw.Redis62, Shape: fw.RedisCluster}, replica},
		"7.2 cluster into five shards":     {fw.ForeignOptions{Version: fw.Redis72, Shape: fw.RedisCluster, Password: "secret", Rules: mover}, five},
		"7.4 server into failover":         {fw.ForeignOptions{Version: fw.Redis74, ReplicaCount: 2, Password: "secret"}, failover},
		"8 Sentinels with TLS into TLS":    {fw.ForeignOptions{Version: fw.NewestRedis, Shape: fw.SentinelGroup, Password: "secret", TLS: true}, fw.WithTLS},
		"8 cluster with TLS into failover": {fw.ForeignOptions{Version: fw.NewestRedis, Shape: fw.RedisCluster, Password: "secret", TLS: true}, failover},
		"Valkey 8 server into cluster":     {fw.ForeignOptions{Valkey: true, Version: fw.OldestVersion}, cluster},
		"Valkey 9 cluster into cluster":    {fw.ForeignOptions{Valkey: true, Version: fw.NewestVersion, Shape: fw.RedisCluster}, cluster},
	} {
		if !c.source.Valkey && !slices.Contains(picked, c.source.Version) {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ns := fw.NewNamespace(t)
			old := ns.StartForeign(t, "old", c.source)
			sample := wire.Sample{
				FieldTTLs:      old.Version >= fw.Redis74 && old.Version != fw.OldestVersion,
				SecondDatabase: old.Shape != fw.RedisCluster && c.target != cluster,
			}
			digest := old.WriteSample(t, sample)
			in := ns.CreateInstance(t, "new", c.target, old.SourceSpec())
			in.ExpectCopy(t, digest)

			old.Empty(t)
			tally := old.StartTally(t)
			old.WriteSample(t, sample)
			expectMoved(t, old, in, tally)
			fw.Require(t, fw.Equal("the full copies", ns.FullCopies(t), 1))
		})
	}
}
