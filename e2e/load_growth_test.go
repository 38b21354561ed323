//go:build sweep

package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestLoadGrowsTenfold(t *testing.T) {
	const firstFit, valueSize, writers = 3 * 84 << 20, 16_000, 4
	in := fw.NewInstance(t, "arch: cluster", "resources: {limits: {memory: 128Mi}}", "autoscaling: {maxMemory: 1Gi, maxShards: 8}")
	in.AwaitWhole(t)
	var ledgers []*fw.Ledger
	for range writers {
		ledger := in.NS.Client(t).NewLedger(in.Service(t, in.DefaultLogin(t)), fw.KeepsAcknowledged)
		ledger.Spec.Size, ledger.Spec.Timeout = valueSize, 10*time.Second
		ledgers = append(ledgers, ledger.Start(t))
	}
	began, before := time.Now(), in.Incarnations(t)
	for goal := firstFit / 2; goal <= 10*firstFit; goal += firstFit / 2 {
		fw.Eventually(t, "more data", func() error {
			written := 0
			for _, ledger := range ledgers {
				progress := ledger.Progress(t)
				fw.Require(t, fw.Equal("the number of OOM errors", progress.OutOfMemory, 0))
				written += progress.Acknowledged * valueSize
			}
			return fw.Equal(fmt.Sprintf("that %d MiB are %d MiB", written>>20, goal>>20), written >= goal, true)
		})
	}
	t.Logf("%d MiB written in %s", 10*firstFit>>20, time.Since(began).Round(time.Second))
	for _, ledger := range ledgers {
		fw.Require(t, fw.Equal("the number of OOM errors", ledger.Verify(t).OutOfMemory, 0))
	}
	status := in.AwaitReady(t)
	t.Logf("grown to %d shards of %s", status.Autoscaling.Shards, status.Autoscaling.Memory)
	fw.Require(t, errors.Join(fw.Equal("that it has gained shards", status.Scale > 3, true), in.NS.HasNoEvent(t, v1alpha1.EventFailover)))
	for pod := range before {
		fw.Require(t, in.NotRestartedSince(t, before, pod))
	}
}
