package plan

import (
	"reflect"
	"slices"
	"testing"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
)

// inTwoSteps plans as a reconcile does, which stores the repair's state before it converges.
func (w world) inTwoSteps() (repaired, converged Plan) {
	assessed := Assess(w.Snapshot)
	allows := lifecycle.Allowed(lifecycle.Next(w.Phase, assessed.Event))
	repaired = Repair(w.Snapshot, assessed, allows)
	later := *w.Snapshot
	later.State = repaired.State
	return repaired, Converge(&later, assessed, allows, repaired)
}

// dueForHandover returns an instance in which only the primary is left to roll.
func dueForHandover() world {
	w := converged(api.ArchReplica, 1, 2, onVolumes)
	w.edit(newImage)
	w.member("0-1").Pod.Stamp = w.spec().ServerShape().Stamp()
	w.settle()
	return w
}

func TestRecordedHandoverIsOrderedWithNoFurtherWrite(t *testing.T) {
	w := dueForHandover()
	w.State = w.expect(t, "succeed 0-1").State
	repaired, converged := w.inTwoSteps()
	if !reflect.DeepEqual(repaired.State, w.State) || !reflect.DeepEqual(converged.State, w.State) {
		t.Errorf("the record goes from %+v to %+v and %+v", w.State.Shards, repaired.State.Shards, converged.State.Shards)
	}
	if got := changes(converged); !slices.Equal(got, []string{"succeed 0-1"}) {
		t.Errorf("the plan is %q", got)
	}
}

func TestRecordedHandoverIsWithdrawnOnceNoRuleWantsIt(t *testing.T) {
	w := dueForHandover()
	w.State = w.expect(t, "succeed 0-1").State
	w.member("0-0").Pod.Stamp = w.spec().ServerShape().Stamp()
	_, converged := w.inTwoSteps()
	if record := converged.State.Shards[0]; record.Primary != "0-0" || record.Term != firstTerm || record.Planned {
		t.Errorf("the record is %+v", record)
	}
}

func TestConvergeLeavesARepairedShardAlone(t *testing.T) {
	w := converged(api.ArchReplica, 1, 3, onVolumes)
	w.edit(newImage)
	w.member("0-1").Pod.WantsPromotion = true
	repaired, converged := w.inTwoSteps()
	if got := changes(repaired.Then(converged)); !slices.Equal(got, []string{"succeed 0-1"}) {
		t.Errorf("the plan is %q", got)
	}
}

func TestOnlyAnUnrequestedChangeOfPrimaryStartsSpreading(t *testing.T) {
	for _, requested := range []bool{false, true} {
		w := converged(api.ArchCluster, 3, 2, inMemory)
		w.lead("0-1", firstTerm+1)
		w.State.Shards[0].Announced = firstTerm
		w.member("0-1").Pod.WantsPromotion = requested
		if repaired, _ := w.inTwoSteps(); repaired.State.Rebalance == requested {
			t.Errorf("requested is %v, and so is Rebalance", requested)
		}
	}
}
