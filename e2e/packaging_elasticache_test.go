//go:build sweep

package e2e

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

func TestPackagingElastiCacheGuide(t *testing.T) {
	t.Parallel()
	const token, amazon = "sixteen-or-more-characters", "s3: {bucket: shop-exports, region: eu-west-1, credentialsSecret: s3-keys}"
	ns := fw.NewNamespace(t)
	bucket, guide, in := ns.NewBucket(t), ns.Guide(t, "from-elasticache.md"), &fw.Instance{NS: ns, Name: "cache"}
	digest := bucket.Upload(t, redis8)
	for shard := 1; shard <= 4; shard++ {
		bucket.Put(t, fmt.Sprintf("export-%04d.rdb", shard), bucket.Get(t, fmt.Sprintf("%s/shard-%d.rdb", redis8, shard)))
	}

	// fillIn fails if the guide spells its bucket another way, so no Job ever looks for Amazon.
	guide.Save(t, "cache.yaml", fillIn(t, guide.Text(t, "the instance", "yaml"), amazon, bucket.S3Spec()))
	fw.Must(guide.Shell("kubectl apply -f cache.yaml"))(t)
	guide.Save(t, "token", token)
	guide.Follow(t, "keep the token")
	guide.Follow(t, "wait")

	var counted, saved int
	for count := range strings.FieldsSeq(guide.Follow(t, "count")) {
		counted += fw.Must(strconv.Atoi(count))(t)
	}
	for name := range digest {
		if strings.HasPrefix(name, "db0 ") {
			saved++
		}
	}
	withToken := wire.Target{Mode: wire.Cluster, Address: net.JoinHostPort(ns.ServiceIP(t, in.Name), fw.ServerPort), Password: []byte(token)}
	fw.Require(t, errors.Join(
		fw.Equal("the number of keys", counted, saved),
		fw.Matches("the warnings", guide.Follow(t, "warnings"), "LeftOut.*testnotes"),
		ns.Client(t).Answers(withToken, "HGET session token", "^abc$")))
}
