package plan

import (
	"testing"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
)

// BenchmarkReconcileAtRest measures all the planning of one reconcile, which bounds the speed of the simulator.
func BenchmarkReconcileAtRest(b *testing.B) {
	for _, arch := range archs {
		b.Run(string(arch), func(b *testing.B) {
			w, allows := converged(arch, 3, 2, onVolumes), lifecycle.Allowed(api.PhaseReady)
			b.ReportAllocs()
			for b.Loop() {
				Intend(w.Snapshot, w.spec(), DryRun{Passed: true})
				assessed := Assess(w.Snapshot)
				Converge(w.Snapshot, assessed, allows, Repair(w.Snapshot, assessed, allows))
			}
		})
	}
}
