package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	fw "valkeeper.dev/valkeeper/e2e/framework"
)

// namesABucket matches the examples that need an object store of the reader's own.
var namesABucket = regexp.MustCompile(`(?m)\b(s3|restoreFrom):|^kind: ValkeyBackup`)

// examples returns kubectl's flags for the manifests that run as they are, and for the others.
func examples(t testing.TB) (runnable, others []string) {
	t.Helper()
	for _, file := range fw.Must(filepath.Glob("../deploy/examples/*.yaml"))(t) {
		if namesABucket.Match(fw.Must(os.ReadFile(file))(t)) {
			others = append(others, "--filename="+file)
		} else {
			runnable = append(runnable, "--filename="+file)
		}
	}
	if len(runnable) == 0 {
		t.Fatal("found no examples")
	}
	return runnable, others
}

// TestExamplesAreAccepted starts no pods: TestPackagingExamples does.
func TestExamplesAreAccepted(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	fw.Must(ns.Kubectl("create", "quota", "no-pods", "--hard=pods=0"))(t)

	apply := []string{"apply", "--validate=strict", "--warnings-as-errors"}
	runnable, others := examples(t)
	fw.Must(ns.Kubectl(append(apply, runnable...)...))(t)
	if len(others) > 0 {
		fw.Must(ns.Kubectl(append(append(apply, "--dry-run=server"), others...)...))(t)
	}
}
