//go:build sweep

package e2e

import (
	"os"
	"regexp"
	"strings"
	"testing"

	fw "valkeeper.dev/valkeeper/e2e/framework"
)

var exampleBucket = regexp.MustCompile(`s3: \{endpoint: "https://s3\.example\.com"[^}]*\}`)

func TestPackagingExamples(t *testing.T) {
	ns := fw.NewNamespace(t)
	runnable, withBucket := examples(t)
	fw.Must(ns.Kubectl(append([]string{"apply"}, runnable...)...))(t)
	store := fw.NewNamespace(t).NewBucket(t)
	ns.GrantS3(t)
	for _, flag := range withBucket {
		example := string(fw.Must(os.ReadFile(strings.TrimPrefix(flag, "--filename=")))(t))
		example = exampleBucket.ReplaceAllLiteralString(example, store.S3Spec())
		fw.Require(t, fw.Equal("the buckets that are not the test's", strings.Count(example, "s3: {")-strings.Count(example, store.S3Spec()), 0))
		fw.Must(fw.KubectlWithInput(example, "apply", "--namespace", ns.Name, "--filename=-"))(t)
	}
	fw.Eventually(t, "every example to be Ready", func() error {
		_, err := ns.Kubectl("wait", "--for=condition=Ready", "--timeout=0", "--all", "valkeys,valkeyusers,valkeysentinels,valkeybackups")
		return err
	})
	ns.StartDeletion(t)
	ns.AwaitDeletion(t)
}
