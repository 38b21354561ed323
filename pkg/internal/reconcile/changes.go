package reconcile

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/certs"
	"valkeeper.dev/valkeeper/pkg/internal/staged"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

// This file connects the changes of several stages to a reconcile. Package staged says how each goes.

// advanceChanges returns the next state with its changes moved on. They are stored in the write that accepts the spec.
func advanceChanges(env *Env, seen observation, next state.State) staged.Outcome {
	before := seen.state.Accepted
	if !sameWhenStored(&before, &next.Accepted) {
		seen.state = next
		seen.snapshot = takeSnapshot(env, seen, seen.snapshot.Now)
	}
	return staged.Advance(next.Changes, changeFacts(seen, before.Storage))
}

// describeChanges says how the stored changes are doing.
func describeChanges(seen observation) []staged.Progress {
	if len(seen.state.Changes.List) == 0 {
		return nil
	}
	return staged.Describe(seen.state.Changes, changeFacts(seen, seen.state.Accepted.Storage))
}

func changeFacts(seen observation, storageBefore *api.Storage) staged.Facts {
	bundle, credentials, accepted := seen.secrets.bundle, seen.secrets.credentials, seen.state.Accepted
	facts := staged.Facts{
		Now: seen.snapshot.Now, Published: bundle.Changes, Behind: firstBehind(seen), Storage: seen.snapshot.StorageFacts(storageBefore),
		Keys: staged.KeyFacts{Requested: seen.resource.RotatePasswords, Rotated: credentials.Rotated, HasSecond: len(credentials.Keys) > 1},
		TLS:  staged.TLSFacts{Serving: describePorts(seen.servedPorts()), Wanted: describePorts(accepted.Ports())},
	}
	if seen.state.Changes.Has(staged.TLS) {
		facts.TLS.Unprepared, facts.TLS.Unlinked = seen.snapshot.WhyNotSwitch(), seen.snapshot.Unlinked()
	}
	if material := bundle.TLS; material != nil && accepted.TLS != nil && (material.OtherCA != "" || seen.state.Changes.Has(staged.CA)) {
		facts.CA = staged.CAFacts{Serving: spec.Digest(material.CA), Delay: accepted.TrustDelay()}
		if material.OtherCA != "" && material.OtherUntil.IsZero() {
			facts.CA.Coming, facts.CA.Expiry = spec.Digest(material.OtherCA), certs.Pair{Certificate: material.Certificate, Key: material.Key}.Expiry()
		}
	}
	return facts
}

func describePorts(ports protocol.Ports) string {
	return fmt.Sprintf("plain %d, TLS %d", ports.Plain, ports.TLS)
}

// firstBehind names a pod that may be running without the published bundle, or what else that bundle lacks. It is "" once
// everyone is current.
func firstBehind(seen observation) string {
	bundle := seen.secrets.bundle
	if len(seen.shared.sentinels) > 0 && !seen.shared.registered {
		return "ValkeySentinel " + seen.state.Accepted.SharedSentinels()
	}
	if !slices.Equal(bundle.Keys, seen.secrets.credentials.Keys) {
		return "Secret " + names.Config(seen.resource.Name)
	}
	for _, m := range seen.snapshot.Own() {
		mayRunUnseen := m.Report == nil && m.Pod != nil && m.Pod.HasRun && !m.Pod.Node.Gone // One that has yet to run starts from the stored bundle.
		if mayRunUnseen || m.Report != nil && m.Report.Generation != bundle.Generation {
			return m.Name
		}
	}
	return ""
}

func everyoneIsCurrent(seen observation) bool { return firstBehind(seen) == "" }

// servedPorts returns those of the published bundle, or those that the first will have.
func (o observation) servedPorts() protocol.Ports {
	if o.secrets.bundle.Generation == 0 {
		return o.state.Accepted.Ports()
	}
	return o.secrets.bundle.TLS.Ports()
}

// specInForce is the accepted spec with the ports that the servers are to have at this stage of a change of TLS.
func (o observation) specInForce() spec.Spec {
	if o.state.Changes.At(staged.TLS, staged.SwitchTLS) {
		return o.state.Accepted
	}
	return o.state.Accepted.WithPorts(o.servedPorts())
}

// isPersistent returns the bundle's word for pods that are too old to say whether they have a volume. It changes only once
// none of them is left.
func (o observation) isPersistent() bool {
	anyOld := slices.ContainsFunc(o.snapshot.Members(), func(m plan.Member) bool { return m.Pod != nil && m.Pod.OldStorage })
	if o.secrets.bundle.Generation != 0 && (anyOld || o.state.Changes.At(staged.Storage, staged.PrepareStorage, staged.ReplaceStorage)) {
		return o.secrets.bundle.Persistent
	}
	return o.state.Accepted.Persistent()
}

func tellOfChanges(env *Env, outcome staged.Outcome) {
	for _, title := range outcome.Begun {
		tell(env, plan.Step{Reason: api.EventChanging, Why: title})
	}
	for _, title := range outcome.Ended {
		tell(env, plan.Step{Reason: api.EventChanged, Why: "done " + title})
	}
}

func statusOfChanges(progress []staged.Progress) (changes []api.ChangeStatus) {
	for _, p := range progress {
		changes = append(changes, api.ChangeStatus{
			Kind: string(p.Kind), Stage: string(p.Stage), Since: metav1.NewTime(p.Since).Rfc3339Copy(), Message: p.Message,
		})
	}
	return changes
}
