package plan

import (
	"slices"
	"testing"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

func routingSteps(p Plan) (steps []string) {
	for _, step := range p.Steps {
		switch action := step.Action.(type) {
		case Route:
			steps = append(steps, "route "+step.Member.Name)
		case Label:
			steps = append(steps, step.Member.Name+"="+string(action.Role))
		}
	}
	return steps
}

func TestRouteToTheNewPrimaryIsTheFirstChangeOfAnyEndpoint(t *testing.T) {
	for _, arch := range []api.Arch{api.ArchReplica, api.ArchFailover} {
		w := converged(arch, 1, 2, false)
		old, heir := w.Shards[0].Members[0], w.Shards[0].Members[1]
		expect := func(when string, want ...string) {
			if got := routingSteps(w.decide()); !slices.Equal(got, want) {
				t.Errorf("%s, %s: the steps are %q, want %q", arch, when, got, want)
			}
		}
		*old.Report = protocol.Report{State: protocol.Exited, Demoted: true}
		heir.Report.Linked = false
		expect("once the server has ended")
		heir.Report.Claiming = true
		expect("while the replica is promoted")
		heir.Report.Claiming, heir.Report.Primary, heir.Report.Accepting = false, true, true
		heir.Report.Copy.Term++
		expect("once it leads", "route "+heir.Name, old.Name+"=", heir.Name+"=primary")
	}
}
