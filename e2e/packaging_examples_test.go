//go:build sweep

package e2e

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

var exampleBucket = regexp.MustCompile(`s3: \{endpoint: "https://s3\.example\.com"[^}]*\}`)

func TestPackagingExamples(t *testing.T) {
	ns := newNamespace(t)
	runnable, withBucket := examples(t)
	must(ns.kubectl(append([]string{"apply"}, runnable...)...))(t)
	store := newNamespace(t).newBucket(t)
	ns.grantS3(t)
	for _, flag := range withBucket {
		example := string(must(os.ReadFile(strings.TrimPrefix(flag, "--filename=")))(t))
		example = exampleBucket.ReplaceAllLiteralString(example, store.s3Spec())
		require(t, equal("the buckets that are not the test's", strings.Count(example, "s3: {")-strings.Count(example, store.s3Spec()), 0))
		must(kubectlWithInput(example, "apply", "--namespace", ns.name, "--filename=-"))(t)
	}
	eventually(t, "every example to be Ready", func() error {
		_, err := ns.kubectl("wait", "--for=condition=Ready", "--timeout=0", "--all", "valkeys,valkeyusers,valkeysentinels,valkeybackups")
		return err
	})
	ns.startDeletion(t)
	ns.awaitDeletion(t)
}
