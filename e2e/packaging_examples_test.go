//go:build sweep

package e2e

import "testing"

func TestPackagingExamples(t *testing.T) {
	ns := newNamespace(t)
	runnable, _ := examples(t)
	must(ns.kubectl(append([]string{"apply"}, runnable...)...))(t)
	eventually(t, "every example to be Ready", func() error {
		_, err := ns.kubectl("wait", "--for=condition=Ready", "--timeout=0", "--all", "valkeys,valkeyusers,valkeysentinels")
		return err
	})
	ns.startDeletion(t)
	ns.awaitDeletion(t)
}
