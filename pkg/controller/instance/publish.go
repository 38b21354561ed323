package instance

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"valkeeper.dev/valkeeper/pkg/acl"
	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/render"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

// callLimit bounds one question or bundle to one agent.
const callLimit = 3 * time.Second

// publish stores the bundle and then pushes it, so that a member which restarts never has less than one which did not.
func (p *pass) publish(ctx context.Context) {
	p.users = p.gatherUsers(ctx)
	if err := p.storeBundle(ctx); err != nil {
		p.fail(err)
		return
	}
	p.remount(ctx)

	behind := slices.DeleteFunc(p.snapshot.Own(), func(m plan.Member) bool {
		return m.Report == nil || m.Report.Generation >= p.stored.bundle.Generation
	})
	if len(behind) > 0 {
		// A push that fails needs no handling: the member stays behind, so it is not ready and is pushed to again.
		kube.Together(behind, func(m plan.Member) error { return p.push(ctx, m) })
		p.answers = p.links.Look(ctx)
	}
	p.snapshot = p.assemble()

	if !p.paused() && p.users.defaultPassword != "" && !p.subject.spec().SentinelsOnly {
		p.fail(p.apply(ctx, object{p.cluster.Secrets.Kind, p.connectionSecret(p.users.defaultPassword)}))
	}
}

func (p *pass) push(ctx context.Context, m plan.Member) error {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	agent, err := p.links.To(m.Name)
	if err != nil {
		return err
	}
	if m.Running() {
		defer p.options.AfterOrder()
	}
	return agent.Push(ctx, p.stored.bundle)
}

// storeBundle stores a bundle for the accepted spec. Whatever stands in the way of that, the accounts are still brought up
// to date, so that a deleted user loses its own.
func (p *pass) storeBundle(ctx context.Context) error {
	var bundle *protocol.Bundle
	var err error
	if !p.paused() {
		bundle, err = p.renderBundle(ctx)
	}
	if bundle != nil {
		err = p.saveBundle(ctx, bundle)
	}
	saved, worthRetrying := bundle != nil && err == nil, err != nil && !kube.IsRefused(err)
	if saved || worthRetrying || p.stored.bundle.Generation == 0 {
		return err
	}
	p.fail(err)
	bundle = new(*p.stored.bundle)
	before, _ := bundle.Account(acl.DefaultUser)
	bundle.Accounts = render.Accounts(p.users.accounts, before.Anonymous)
	p.join(bundle) // A lease counts on knowing how many Sentinels there are.
	return p.saveBundle(ctx, bundle)
}

func (p *pass) saveBundle(ctx context.Context, bundle *protocol.Bundle) error {
	published := p.stored.bundle
	newest := published.Generation
	for _, m := range p.snapshot.Own() {
		if m.Report != nil {
			newest = max(newest, m.Report.Generation)
		}
	}
	reissue := len(p.lockedOut()) > 0 && time.Since(p.reissuedAt) > reissueInterval
	if bundle.Generation = published.Generation; spec.Digest(bundle) != spec.Digest(published) || newest > published.Generation || reissue {
		// The clock keeps generations rising even if the Secret was deleted while no member could be asked.
		bundle.Generation, p.publishedAt = max(newest+1, time.Now().UnixMilli()), time.Now()
	}
	data := p.credentials.Encode()
	var err error
	if data[protocol.BundleFile], err = json.Marshal(bundle); err != nil {
		return err
	}
	if size := len(data[protocol.BundleFile]); size > corev1.MaxSecretSize {
		return &kube.RefusedError{Kind: "Secret", Name: names.Config(p.key.Name), Err: fmt.Errorf(
			"the accounts, options and members would take %d KiB of at most 1 MiB: delete users, or take the last change back", size>>10)}
	}
	if err := p.saveSecret(ctx, &p.stored.config, names.Config(p.key.Name), data); err != nil {
		return err
	}
	if p.stored.bundle, p.lastBundle = bundle, data[protocol.BundleFile]; reissue {
		p.reissuedAt = time.Now()
	}
	return nil
}

func (p *pass) saveInternal(ctx context.Context) (err error) {
	data := p.credentials.Encode()
	if data[state.CheckpointKey], err = json.Marshal(p.checkpoint); err != nil {
		return err
	}
	return p.saveSecret(ctx, &p.stored.internal, names.Internal(p.key.Name), data)
}

// renderBundle returns nil while there is nothing to start a member with: no address, or no certificate.
func (p *pass) renderBundle(ctx context.Context) (*protocol.Bundle, error) {
	before := p.credentials
	if p.everyoneIsCurrent() {
		p.credentials = p.credentials.Rotate(p.resource.GetAnnotations()[api.AnnotationRotateInternalPasswords], newKey())
	}
	if err := p.saveInternal(ctx); err != nil {
		// The bundle's Secret holds the credentials too, so only an older copy that stays would be a danger.
		if !kube.IsRefused(err) || p.stored.internal.ResourceVersion != "" {
			p.credentials = before
			return nil, err
		}
		p.fail(err)
	}
	placements := p.placements()
	p.holdUnreachable(ctx, placements)
	bundle := p.instance().Bundle(p.credentials, p.users.accounts, placements)
	if len(bundle.Members)+len(bundle.Sentinels) == 0 {
		return nil, nil
	}
	if p.stored.state.Accepted.TLS != nil {
		if bundle.TLS = p.material(ctx, placements); bundle.TLS == nil {
			return nil, nil
		}
	}
	bundle.Restore = p.bundledRestore()
	p.stageTimeouts(bundle)
	p.join(bundle)
	return bundle, nil
}

// stageTimeouts lets a new failure timeout into the bundle step by step, each once every pod has the one before.
func (p *pass) stageTimeouts(bundle *protocol.Bundle) {
	published, wanted := p.stored.bundle, bundle.FailureTimeout
	if !p.stored.state.Formed || published.FailureTimeout == 0 {
		return
	}
	next := plan.Timeouts{Failure: published.FailureTimeout, Lease: cmp.Or(published.LeaseTimeout, published.FailureTimeout)}
	if p.everyoneIsCurrent() && p.sharedAreCurrent() {
		next = next.Toward(wanted)
	}
	if next != (plan.Timeouts{Failure: wanted, Lease: wanted}) {
		p.await("the change to failureTimeout waits until every pod has heard of it, or is known to have stopped")
	}
	if bundle.FailureTimeout = next.Failure; next.Lease != next.Failure {
		bundle.LeaseTimeout = next.Lease
	}
	for i := range bundle.Groups {
		bundle.Groups[i].FailureTimeout = next.Failure
	}
}

// everyoneIsCurrent reports whether every pod that may be running has the present keys.
func (p *pass) everyoneIsCurrent() bool {
	if len(p.shared.sentinels) > 0 && !p.shared.registered {
		return false
	}
	return slices.Equal(p.stored.bundle.Keys, p.credentials.Keys) && !slices.ContainsFunc(p.snapshot.Own(), func(m plan.Member) bool {
		if m.Report == nil {
			return m.Pod != nil && m.Pod.HasRun && !m.Pod.Node.Gone // One that has yet to run starts from the stored bundle.
		}
		return m.Report.Generation != p.stored.bundle.Generation
	})
}

// trySettings asks one member of each pod revision whether it would start with the wanted settings.
func (p *pass) trySettings(ctx context.Context, wanted spec.Spec) (plan.Trial, error) {
	settings, _ := wanted.Settings() // The spec is valid.
	accepted, _ := p.stored.state.Accepted.Settings()
	if spec.Digest(settings) == spec.Digest(accepted) {
		p.settingsVerdicts = nil
		return plan.Trial{Passed: true}, nil
	}
	verdicts := map[string]string{}
	var trial plan.Trial
	for _, m := range p.snapshot.Members() {
		if m.Report == nil || m.Report.Stopping {
			continue
		}
		question := spec.Digest(settings) + m.Pod.Stamp.Revision
		if _, asked := verdicts[question]; asked {
			continue
		}
		objection, known := p.settingsVerdicts[question]
		if !known {
			verdict, err := p.check(ctx, m, protocol.Check{Settings: &settings})
			if err != nil {
				return plan.Trial{}, err
			}
			objection = verdict.Settings
		}
		if verdicts[question] = objection; objection != "" {
			trial.Objection = objection
		}
	}
	p.settingsVerdicts = verdicts
	trial.Passed = len(verdicts) > 0 && trial.Objection == ""
	return trial, nil
}

func (p *pass) check(ctx context.Context, m plan.Member, check protocol.Check) (protocol.CheckResult, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	agent, err := p.links.To(m.Name)
	if err != nil {
		return protocol.CheckResult{}, err
	}
	verdict, err := agent.Check(ctx, check)
	if err != nil {
		return verdict, fmt.Errorf("asking %s: %w", m.Name, err)
	}
	return verdict, nil
}
