//go:build sweep

package e2e

import (
	"testing"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestPackagingMovingInGuide(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	old := ns.StartForeign(t, "legacy", fw.ForeignOptions{Password: "secret"})
	digest := old.WriteSample(t, wire.Sample{FieldTTLs: true})
	guide := ns.Guide(t, "moving-in.md", "redis.legacy.svc:6379", old.Address())

	fw.Require(t, fw.Matches("the status", guide.Follow(t, "Follow the old server"), "Source .*Following"))
	fw.Require(t, fw.Matches("the advice", guide.Follow(t, "Cut over"), "shut them down"))
	guide.Follow(t, "Convert an instance to a cluster")
	(&fw.Instance{NS: ns, Name: "sharded"}).ExpectDigest(t, digest)
	(&fw.Instance{NS: ns, Name: "cache"}).AwaitSource(t, v1alpha1.SourceSuperseded)

	fw.Must(old.Ask(t, old.Servers[0], "CLIENT", "UNPAUSE"))(t)
	old.Write(t, "SET", "back", "1")
}
