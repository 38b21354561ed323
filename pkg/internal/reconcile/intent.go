package reconcile

import (
	"cmp"
	"context"
	"fmt"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// acceptSpec stores as much of the wanted spec as is safe.
func acceptSpec(ctx context.Context, env *Env, seen observation, repairs *repairer) (_ observation, result Result, err error) {
	if seen.paused() {
		return seen, result, nil
	}
	before := seen.state.Accepted
	wanted, growth, polled := autoscale(env, seen)
	trial := plan.DryRun{Passed: true}
	settings, _ := wanted.Settings() // Both specs are valid.
	acceptedSettings, _ := before.Settings()
	if sameWhenStored(&settings, &acceptedSettings) {
		env.Cache.settingsErrors = nil
	} else {
		members := seen.snapshot.Members()
		seen, err = repairs.during(ctx, seen, func() { trial, result = dryRunSettings(ctx, env, members, settings) })
		if err != nil {
			return seen, result, err
		}
	}
	wanted, shared := holdForSharing(env.Sharing, seen, wanted)
	wanted, uncovered := holdForCertificate(seen, wanted)
	result = result.And(polled).And(shared).And(uncovered)
	// This comes before the state forgets that there was an issuer.
	if leavesIssuer(before.TLS, wanted.TLS) {
		if err := env.Certificates.LeaveIssuer(ctx, cmp.Or(wanted.TLS, &api.TLS{})); err != nil {
			return seen, result, err
		}
	}

	next, stalls := plan.Intend(seen.snapshot, wanted, trial)
	result = result.And(Result{Stalls: stalls})
	if awaited := seen.snapshot.VotersAwait(wanted); awaited != "" {
		result.Await("the change to arch or sentinel waits until " + awaited)
	}
	if awaited := seen.snapshot.StorageAwaits(wanted); awaited != "" {
		result.Await("the change to storage waits until " + awaited)
	}
	changes := advanceChanges(env, seen, next)
	next.Changes = changes.Changes
	next.Denied = growth.Denied
	if growth.Granted != next.Granted {
		next.Granted, next.GrantedAt = growth.Granted, max(next.GrantedAt+1, env.Now().UnixMilli())
	}
	version, skipped := seen.saved.Version, seen.state.RestoreSkipped
	seen, err = saveState(ctx, env, seen, next)
	if err == nil {
		tellOfChanges(env, changes)
	}
	if err == nil && growth.Why != "" {
		tell(env, plan.Step{Reason: api.EventAutoscaled, Why: growth.Why})
	}
	if err == nil && skipped == "" && next.RestoreSkipped != "" {
		tell(env, plan.Step{Reason: api.EventRestoreSkipped, Warning: true, Why: next.RestoreSkipped})
	}
	if err == nil && next.Accepted.SharedSentinels() != before.SharedSentinels() {
		err = kube.ErrStale // The reconcile has observed other Sentinels than it now needs.
	}
	repairs.outdated = repairs.outdated || seen.saved.Version != version
	return seen, result, err
}

func leavesIssuer(before, after *api.TLS) bool {
	return before != nil && before.IssuerRef != nil && (after == nil || after.IssuerRef == nil)
}

// dryRunSettings asks one member of each pod revision whether it would start with the settings.
func dryRunSettings(ctx context.Context, env *Env, members []plan.Member, settings protocol.Settings) (plan.DryRun, Result) {
	var trial plan.DryRun
	digest, answers := spec.Digest(settings), map[string]string{}
	for _, m := range members {
		if m.Report == nil || m.Report.Stopping {
			continue
		}
		question := digest + m.Pod.Stamp.Revision
		if _, asked := answers[question]; asked {
			continue
		}
		objection, known := env.Cache.settingsErrors[question]
		if !known {
			checked, err := dryRun(ctx, env.Agents, m, protocol.Check{Settings: &settings})
			if err != nil {
				// The status must not pass the new spec off as applied.
				return plan.DryRun{}, Result{Errs: []error{err}, Waiting: "asking a member about the new settings"}
			}
			objection = checked.Settings
		}
		answers[question] = objection
		if objection != "" {
			trial.Objection = objection
		}
	}
	env.Cache.settingsErrors = answers
	trial.Passed = len(answers) > 0 && trial.Objection == ""
	return trial, Result{}
}

func dryRun(ctx context.Context, agents Agents, m plan.Member, check protocol.Check) (protocol.CheckResult, error) {
	checked, err := agents.Check(ctx, m, check)
	if err != nil {
		return checked, fmt.Errorf("asking %s: %w", m.Name, err)
	}
	return checked, nil
}
