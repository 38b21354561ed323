package reconcile

import (
	"context"
	"reflect"

	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

// savedState is the state as Kubernetes has it.
type savedState struct {
	Record
	// content is nil if there is none.
	content *state.State
	// current is true once the observation's state is known to be the same.
	current bool
}

// saveState stores a state if it differs from the saved one, and from then on grants leases to the primary that it names.
// Every step of a plan comes after this, so that an operator which dies in between knows what it may have done.
func saveState(ctx context.Context, env *Env, seen observation, next state.State) (observation, error) {
	next.Format = state.Format
	unchanged := next.Revision != 0 && sameWhenStored(new(next), new(seen.state))
	if unchanged && seen.saved.current {
		return seen, nil
	}
	if !unchanged {
		next = next.After(seen.state, env.Now())
	}
	if seen.saved.content == nil || seen.saved.Drifted || !sameWhenStored(new(next), seen.saved.content) {
		version, err := env.Store.SaveState(ctx, next, seen.saved.Version)
		if err != nil {
			return seen, err
		}
		seen.saved = savedState{Record: Record{Version: version}, content: new(next)}
	}
	if attemptOf(next) != attemptOf(seen.state) {
		seen.restoreJob = plan.Job{Exists: true} // What was observed is of another attempt. The next reconcile looks again.
	}
	seen.state, seen.saved.current = next, true
	env.Cache.stateVersion, env.Cache.checkpoint = seen.saved.Version, next.Checkpoint()
	recognizePrimary(env, seen)
	if !unchanged {
		seen.snapshot = takeSnapshot(env, seen, seen.snapshot.Now)
	}
	return seen, nil
}

func attemptOf(s state.State) int64 {
	if s.Restore == nil {
		return 0
	}
	return s.Restore.Attempt
}

// recognizePrimary ends the grants once the bundle names another authority too. A primary that has missed it still asks for them.
func recognizePrimary(env *Env, seen observation) {
	var recorded state.Shard
	if seen.state.Accepted.Authority() == protocol.ByOperator || seen.secrets.bundle.Authority == protocol.ByOperator {
		recorded = seen.state.Shards[0]
	}
	if seen.snapshot != nil {
		env.Cache.mayBeOverruled = seen.snapshot.SentinelsMayOverrule(recorded.Term)
	}
	if seen.state.Accepted.Authority() == protocol.ByOperator && env.Cache.mayBeOverruled {
		recorded = state.Shard{}
	}
	env.Grantor.Recognize(recorded.Primary, recorded.Term)
}

// sameWhenStored reports whether two values have the same JSON. It encodes them only if they differ in memory, as an
// empty list and a missing one do.
func sameWhenStored[T any](a, b *T) bool {
	return reflect.DeepEqual(a, b) || spec.Digest(a) == spec.Digest(b)
}
