package instance

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
	if p.loadCredentials(); p.subject.spec().HasExporter() && p.credentials.ExporterPassword == "" {
		p.credentials.ExporterPassword = rand.Text()
	}

	remembered, err := state.Decode(p.stored.stateMap.Data[stateKey])
	if err != nil {
		p.stall(api.ReasonRefused, err)
		return spec.Spec{}, false, nil
	}
	wanted := p.subject.spec()
	if remembered == nil {
		usable, err := p.begin(ctx, wanted)
		return p.stored.state.Accepted, usable, err
	}
	p.stored.state = *remembered
	if wanted = plan.Complete(wanted, *remembered); !p.valid(wanted, &remembered.Accepted) {
		wanted = remembered.Accepted
	}
	// An edit is often the cure of a restore, so it starts over. Removing restoreFrom is none: that would leave half the data.
	edited := remembered.Restore != nil && wanted.RestoreFrom != nil && wanted.RestoreDigest() != remembered.Restore.Asked
	if edited && !p.paused() && !p.startRestore(ctx, wanted) {
		wanted = remembered.Accepted
	}
	return wanted, true, nil
}

func (p *pass) loadBundle() {
	for _, content := range [][]byte{p.stored.config.Data[protocol.BundleFile], p.lastBundle} {
		if p.stored.bundle = (&protocol.Bundle{}); json.Unmarshal(content, p.stored.bundle) == nil {
			p.lastBundle = content
			return
		}
	}
	p.stored.bundle = &protocol.Bundle{}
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
	if len(errs) > 0 {
		p.stalls = append(p.stalls, plan.Stall{Reason: api.ReasonInvalidSpec, Message: errs.ToAggregate().Error()})
	}
	return len(errs) == 0
}

// begin makes the state of an instance that has none, from the spec and from what exists.
func (p *pass) begin(ctx context.Context, wanted spec.Spec) (bool, error) {
	if !p.valid(wanted, nil) {
		return false, nil
	}
	found := p.find()
	p.stored.state = plan.Begin(wanted, found)
	if found.Formed {
		return true, nil
	}
	if p.paused() {
		p.waiting = "nothing has been created"
		return false, nil
	}
	if wanted.RestoreFrom != nil && !p.mayHoldData() && !p.startRestore(ctx, p.stored.state.Accepted) {
		return false, errors.Join(p.errs...)
	}
	if p.findShared(); wanted.TLS != nil && wanted.TLS.SecretName != "" {
		_, err := p.readCertificate(ctx, wanted.TLS.SecretName)
		p.fail(err)
	}
	// Every name is checked before anything is made, so that a conflict leaves nothing half built.
	p.snapshot = p.assemble()
	objects, err := p.allObjects()
	for _, err := range append(kube.Together(objects, func(o object) error { _, err := o.kind.Existing(ctx, o.wanted, p.owner); return err }), err) {
		p.fail(err)
	}
	return len(p.stalls) == 0 && p.waiting == "", errors.Join(p.errs...)
}

func (p *pass) find() plan.Found {
	found := plan.Found{Formed: kube.HasFinalizer(p.resource)}
	note := func(shard, members int) {
		if shard == 0 || p.subject.spec().Arch == api.ArchCluster {
			found.Members = append(found.Members, make([]int, max(0, shard+1-len(found.Members)))...)
			found.Members[shard] = max(found.Members[shard], members)
		}
	}
	for _, sts := range p.cluster.StatefulSets.OfInstance(p.key) {
		owner := metav1.GetControllerOfNoCopy(sts)
		if shard, err := strconv.Atoi(sts.Labels[api.LabelShard]); err == nil && (owner == nil || owner.UID == p.resource.GetUID()) {
			note(shard, int(*sts.Spec.Replicas))
			found.Image = sts.Spec.Template.Spec.Containers[0].Image
		}
	}
	for _, claim := range p.cluster.Claims.OfInstance(p.key) {
		owner := metav1.GetControllerOfNoCopy(claim)
		kept := claim.DeletionTimestamp == nil && (owner == nil || owner.UID == p.resource.GetUID())
		if shard, ordinal, ok := p.placeOf(claim); ok && kept && p.subject.spec().Storage != nil {
			note(shard, ordinal+1)
		}
	}
	return found
}

// placeOf returns the member that a claim is named for.
func (p *pass) placeOf(claim *corev1.PersistentVolumeClaim) (shard, ordinal int, ok bool) {
	ordinal, _ = names.Ordinal(claim.Name)
	shard, _ = names.Ordinal(strings.TrimSuffix(claim.Name, "-"+strconv.Itoa(ordinal)))
	return shard, ordinal, claim.Name == names.Claim(names.Pod(names.Shard(p.key.Name, shard), ordinal))
}

// loadCredentials takes them from the first place that has them, so that deleting a Secret changes no password.
func (p *pass) loadCredentials() {
	for _, secret := range []*corev1.Secret{p.stored.internal, p.stored.config} {
		if credentials, ok := state.DecodeCredentials(secret.Data); ok {
			p.credentials = credentials
			return
		}
	}
	if len(p.credentials.Keys) > 0 {
		return
	}
	p.credentials = state.Credentials{
		Keys: protocol.Keys{newKey()}, Rotated: p.resource.GetAnnotations()[api.AnnotationRotateInternalPasswords],
		DefaultPassword: rand.Text(), SentinelPassword: rand.Text(),
	}
	// Clients keep their passwords even then, as long as the connection Secret has them.
	if connection, ok := p.cluster.Secrets.Get(p.key.Namespace, names.Connection(p.key.Name)); ok && metav1.IsControlledBy(connection, p.resource) {
		overridden := slices.ContainsFunc(p.cluster.Users.OfInstance(p.key), func(u *api.ValkeyUser) bool { return u.Username() == acl.DefaultUser })
		if password := connection.Data[render.PasswordKey]; len(password) > 0 && !overridden {
			p.credentials.DefaultPassword = string(password)
		}
		if password := connection.Data["sentinelPassword"]; len(password) > 0 {
			p.credentials.SentinelPassword = string(password)
		}
	}
}

func newKey() protocol.Key { return protocol.Key(rand.Text() + rand.Text()) }

// saveState stores the state if it has changed, and from then on vouches for the primary that it names.
func (p *pass) saveState(ctx context.Context, next state.State) error {
	encoded, err := next.Encode()
	if err != nil {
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
	p.recognizePrimary()
	return nil
}

func (p *pass) recognizePrimary() {
	if p.stored.state.Accepted.Authority() == protocol.ByOperator {
		p.links.Recognize(p.stored.state.Shards[0].Primary, p.stored.state.Shards[0].Term)
	}
}

func (p *pass) saveSecret(ctx context.Context, secret **corev1.Secret, name string, data map[string][]byte) error {
	wanted := (*secret).DeepCopy()
	p.own(&wanted.ObjectMeta, name)
	if wanted.Data = data; equality.Semantic.DeepEqual(wanted, *secret) {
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
