// Package reconcile brings one instance a step closer to its spec. Start with Run.
//
// It reaches the world only through Env. It starts no goroutine, reads no clock, draws no random number and does not
// depend on the order of a map, so the operator and the simulator run the same code. What to do about members is decided
// in pkg/plan, and what a phase allows in pkg/lifecycle.
package reconcile

import (
	"context"

	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
)

// Run reconciles one resource once. It may be cut short after any write.
func Run(ctx context.Context, env *Env, resource Resource) Result {
	// Shared Sentinels go on serving for as long as their deletion waits.
	if resource.Deleting && len(resource.Sharers) == 0 {
		return finalize(ctx, env, resource)
	}

	// Observe, and find where the lifecycle stands.
	seen, observed := observe(ctx, env, resource)
	if !seen.usable {
		return reportUnusable(ctx, env, seen, observed)
	}

	// Repair comes before anything that may be slow or fail. It runs again while the syncs of converge are slow.
	repairs := &repairer{env: env}
	seen, err := repairs.run(ctx, seen)
	if err != nil {
		return giveUp(ctx, env, seen, observed, err)
	}

	// Converge on the spec, and learn which transition the instance is due for.
	converged, err := converge(ctx, env, seen, observed, repairs)
	if err != nil {
		return giveUp(ctx, env, converged.seen, converged.result.And(repairs.result), err)
	}

	// Carry out the transition's effects, and report.
	entered := transit(ctx, env, converged, repairs)
	result := converged.result.And(repairs.result).And(entered.result)
	postAccounts(env, entered.seen, converged.accounts, lifecycle.Allowed(converged.transition.To).Users)
	source := judgeSource(env, entered.seen, entered.phase)
	return report(ctx, env, entered.seen, outcome{entered.phase, converged.assessed, converged.planned, result, source})
}

// giveUp ends a reconcile that could not store its state, or whose view is stale. If that needs a person, such as for a quota, the status says so.
func giveUp(ctx context.Context, env *Env, seen observation, result Result, err error) Result {
	if !kube.IsRefused(err) {
		result.Errs = append(result.Errs, err)
		return result
	}
	if seen.formed() {
		published := syncBundle(ctx, env, seen) // A deleted user loses its account all the same.
		seen.secrets, result = published.secrets, result.And(published.result)
	}
	return reportUnusable(ctx, env, seen, result.And(Failed(err)))
}
