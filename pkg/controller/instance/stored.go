package instance

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/render"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

const stateKey = "state.json"

// stored is what the operator keeps in Kubernetes about an instance. Each object is written under a resource version
// check, so a pass with a stale view can overwrite nothing. One that does not exist is blank.
type stored struct {
	stateMap         *corev1.ConfigMap
	internal, config *corev1.Secret

	state state.State
	// bundle is the published one, or an empty one.
	bundle *protocol.Bundle
}

// load reads what is stored and returns the spec to work toward. It reports false if there is nothing to work on: no
// good spec, now or from before, or a name that is taken.
func (p *pass) load(ctx context.Context) (spec.Spec, bool, error) {
	var errs [3]error
	p.stored.stateMap, errs[0] = readOwned(ctx, p, p.cluster.ConfigMaps, names.State(p.key.Name))
	p.stored.internal, errs[1] = readOwned(ctx, p, p.cluster.Secrets, names.Internal(p.key.Name))
	p.stored.config, errs[2] = readOwned(ctx, p, p.cluster.Secrets, names.Config(p.key.Name))
	if err := errors.Join(errs[:]...); err != nil {
		p.fail(err)
		return spec.Spec{}, false, errors.Join(p.errs...)
	}
	// However far the cache lags, the operator must not go back to vouching for a primary that it has replaced.
	if version := kube.Version(p.stored.stateMap); version != 0 && version < p.stateVersion {
		return spec.Spec{}, false, kube.ErrStale
	}
	p.loadBundle()
	p.loadCredentials()
	p.addExporterPassword()

	remembered, err := state.Decode(p.stored.stateMap.Data[stateKey])
	if err != nil {
		p.stall(api.ReasonRefused, err)
		return spec.Spec{}, false, nil
	}
	wanted := p.subject.spec()
	if copied := state.DecodeCheckpoint(p.stored.internal.Data[state.CheckpointKey]); copied.Revision > p.checkpoint.Revision {
		p.checkpoint = copied
	}
	switch {
	case remembered != nil:
		p.stored.state = plan.Adopt(remembered.From(p.checkpoint), p.running())
	case p.checkpoint.Revision != 0 && kube.HasFinalizer(p.resource):
		found := p.find()
		found.Checkpoint = p.checkpoint
		p.stored.state = plan.Adopt(plan.Begin(wanted, found), p.running())
	default:
		usable, err := p.begin(ctx, wanted)
		p.stored.state = plan.Adopt(p.stored.state, p.running())
		return p.stored.state.Accepted, usable, err
	}
	accepted := p.stored.state.Accepted
	if wanted = plan.Complete(wanted, p.stored.state); !p.valid(wanted, &accepted) {
		wanted = accepted
	}
	if plan.RestoreIsOutdated(p.stored.state, wanted) && !p.paused() && !p.startRestore(ctx, wanted) {
		wanted = accepted
	}
	return wanted, true, nil
}

// loadBundle takes the stored bundle, unless that is gone or has been put back to one that this operator has replaced.
func (p *pass) loadBundle() {
	p.stored.bundle = &protocol.Bundle{}
	for _, content := range slices.CompactFunc([][]byte{p.lastBundle, p.stored.config.Data[protocol.BundleFile]}, bytes.Equal) {
		if bundle, err := protocol.DecodeBundle(content); err == nil && bundle.Generation >= p.stored.bundle.Generation {
			p.stored.bundle, p.lastBundle = bundle, content
		}
	}
	// A Secret that was made for another resource may be a copy, with the addresses of the original's members.
	adopting := p.stored.config.ResourceVersion != "" && !metav1.IsControlledBy(p.stored.config, p.resource)
	if p.stored.bundle.BelongsElsewhere(p.key.Namespace) || adopting && p.stored.bundle.Namespace == "" {
		p.stored.bundle = p.stored.bundle.WithoutAddresses()
	}
}

func readOwned[T kube.Object](ctx context.Context, p *pass, objects kube.Cache[T], name string) (T, error) {
	found, exists, err := objects.CachedOrLive(ctx, p.key.Namespace, name)
	if err == nil && exists {
		err = objects.CheckOwner(found, p.owner, p.key.Name)
	}
	return found, err
}

func (p *pass) valid(wanted spec.Spec, previous *spec.Spec) bool {
	errs := append(wanted.Validate(previous), p.instanceOf(wanted).ValidatePods()...)
	if previous != nil {
		errs = append(errs, wanted.ValidateSize(*previous)...)
	} else if !kube.HasFinalizer(p.resource) {
		errs = append(errs, wanted.ValidateSize(spec.Spec{})...)
	}
	if len(errs) > 0 {
		p.stalls = append(p.stalls, plan.Stall{Reason: api.ReasonInvalidSpec, Message: errs.ToAggregate().Error()})
	}
	return len(errs) == 0
}

// saveState stores the state if it has changed, and from then on vouches for the primary that it names.
func (p *pass) saveState(ctx context.Context, next state.State) error {
	next = next.After(p.stored.state, time.Now())
	encoded, err := next.Encode()
	if err != nil {
		return err
	}
	if err := p.mayAdopt(ctx, p.stored.stateMap); err != nil {
		return err
	}
	wanted := p.stored.stateMap.DeepCopy()
	p.own(&wanted.ObjectMeta, names.State(p.key.Name))
	if wanted.Data = map[string]string{stateKey: encoded}; !equality.Semantic.DeepEqual(wanted, p.stored.stateMap) {
		if err := p.writer.Save(ctx, p.cluster.ConfigMaps.Kind, wanted); err != nil {
			return err
		}
	}
	p.stored.stateMap, p.stored.state, p.stateVersion = wanted, next, kube.Version(wanted)
	p.checkpoint = next.Checkpoint()
	p.recognizePrimary()
	return nil
}

func (p *pass) recognizePrimary() {
	if p.stored.state.Accepted.Authority() == protocol.ByOperator {
		p.links.Recognize(p.stored.state.Shards[0].Primary, p.stored.state.Shards[0].Term)
	}
}

func (p *pass) saveSecret(ctx context.Context, secret **corev1.Secret, name string, data map[string][]byte) error {
	if err := p.mayAdopt(ctx, *secret); err != nil {
		return err
	}
	wanted := (*secret).DeepCopy()
	p.own(&wanted.ObjectMeta, name)
	wanted.Data = data
	if maps.EqualFunc(data, (*secret).Data, bytes.Equal) && equality.Semantic.DeepEqual(wanted.ObjectMeta, (*secret).ObjectMeta) {
		return nil
	}
	err := p.writer.Save(ctx, p.cluster.Secrets.Kind, wanted)
	if err == nil {
		*secret = wanted
	}
	return err
}

// own gives metadata the instance's labels and owner, and keeps what others have put there.
func (p *pass) own(meta *metav1.ObjectMeta, name string) {
	meta.Namespace, meta.Name = p.key.Namespace, name
	if meta.Labels == nil {
		meta.Labels = map[string]string{}
	}
	maps.Copy(meta.Labels, render.Labels(p.key.Name))
	if metav1.GetControllerOfNoCopy(meta) == nil {
		meta.OwnerReferences = append(meta.OwnerReferences, p.owner)
	}
}
