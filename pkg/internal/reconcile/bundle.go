package reconcile

import (
	"cmp"
	"context"
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/acl"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/internal/staged"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/render"
	"valkeeper.dev/valkeeper/pkg/state"
)

// reissueInterval gives the kubelets time to mount a bundle before it is replaced again.
const reissueInterval = 5 * time.Minute

// secrets are the instance's two Secrets, and what the reconcile goes by in place of their content.
type secrets struct {
	internal    InternalSecret
	config      ConfigSecret
	credentials state.Credentials
	// bundle is the published one, or an empty one.
	bundle *protocol.Bundle
}

// latestBundle returns the stored bundle, unless that is gone or has been put back to one that this operator has replaced.
func (c *Cache) latestBundle(config ConfigSecret, namespace string) *protocol.Bundle {
	if config.Bundle != nil && (c.bundle == nil || config.Bundle.Generation >= c.bundle.Generation) {
		c.bundle = config.Bundle
	}
	if c.bundle == nil {
		return &protocol.Bundle{}
	}
	// A Secret that was made for another resource may be a copy, with the addresses of the original's members.
	if c.bundle.BelongsElsewhere(namespace) || config.Unowned && c.bundle.Namespace == "" {
		return c.bundle.WithoutAddresses()
	}
	return c.bundle
}

// publication is what syncBundle did.
type publication struct {
	secrets  secrets
	accounts admission
	// changed is true if the bundle is new or was pushed, so that the snapshot is out of date.
	changed bool
	result  Result
}

// syncBundle stores the bundle and then pushes it, so that a member which restarts never has less than one which did not.
func syncBundle(ctx context.Context, env *Env, seen observation) publication {
	admitted, result := syncAccounts(ctx, env, seen)
	before := seen.secrets.bundle.Generation
	secrets, stored, err := storeBundle(ctx, env, seen, admitted.accounts)
	seen.secrets, result = secrets, result.And(stored)
	if err != nil {
		return publication{secrets: secrets, accounts: admitted, result: result.And(Failed(err))}
	}
	recognizePrimary(env, seen)
	bundle := secrets.bundle
	result = result.And(remount(ctx, env.Pods, seen))

	behind := slices.DeleteFunc(slices.Concat(seen.snapshot.Own(), seen.followers()), func(m plan.Member) bool {
		return m.Report == nil || m.Report.Generation >= bundle.Generation
	})
	env.Parallel(len(behind), func(i int) {
		_ = env.Agents.Push(ctx, behind[i], bundle) // If it fails, the member stays behind: it is not ready and is pushed to again.
	})

	if !seen.paused() && admitted.defaultPassword != "" && !seen.resource.Spec.SentinelsOnly {
		result.Fail(env.Workloads.ApplyConnection(ctx, connection(seen), admitted.defaultPassword))
	}
	if !seen.paused() && seen.state.Formed {
		result.Fail(env.Store.SaveRetained(ctx, retainedOf(seen), keepersOf(seen)))
	}
	return publication{secrets, admitted, len(behind) > 0 || bundle.Generation != before, result}
}

func connection(seen observation) render.Connection {
	c := seen.instance().Connection(cmp.Or(seen.shared.password, seen.secrets.credentials.SentinelPassword), seen.secrets.bundle.TLS)
	if seen.shared.ports != (protocol.Ports{}) {
		c = c.WithSentinelPorts(seen.shared.ports)
	}
	return c
}

// storeBundle stores a bundle for the accepted spec. Whatever stands in the way of that, the accounts are still brought up
// to date, so that a deleted user loses its own.
func storeBundle(ctx context.Context, env *Env, seen observation, accounts []protocol.Account) (_ secrets, result Result, err error) {
	var bundle *protocol.Bundle
	if !seen.paused() {
		seen.secrets, result, err = storeCredentials(ctx, env, seen)
	}
	if !seen.paused() && err == nil {
		var rendered Result
		bundle, rendered = renderBundle(ctx, env, seen, accounts)
		result = result.And(rendered)
	}
	if bundle != nil {
		seen.secrets, err = saveBundle(ctx, env, seen, bundle)
	}
	saved, worthRetrying := bundle != nil && err == nil, err != nil && !kube.IsRefused(err)
	if saved || worthRetrying || seen.secrets.bundle.Generation == 0 {
		return seen.secrets, result, err
	}

	result.Fail(err)
	bundle = new(*seen.secrets.bundle)
	before, _ := bundle.Account(acl.DefaultUser)
	bundle.Accounts = render.Accounts(accounts, before.Anonymous)
	result = result.And(admitFollower(ctx, env.Sources, seen, bundle)) // A cutover must leave exactly one side with writes.
	joinShared(bundle, seen)                                           // A lease counts on knowing how many Sentinels there are.
	seen.secrets, err = saveBundle(ctx, env, seen, bundle)
	return seen.secrets, result, err
}

// storeCredentials rotates the keys if that is due, and stores them with the state's checkpoint before any member gets them.
func storeCredentials(ctx context.Context, env *Env, seen observation) (secrets, Result, error) {
	next := seen.secrets
	next.credentials = next.credentials.At(seen.state.Changes.Of(staged.Keys), func() protocol.Key { return newKey(env.NewPassword) })
	wanted := InternalSecret{Record{Version: next.internal.Version}, next.credentials, seen.state.Checkpoint()}
	var result Result
	if wanted.Version == 0 || !sameWhenStored(&wanted, &next.internal) {
		version, err := env.Store.SaveInternal(ctx, wanted.Credentials, wanted.Checkpoint, wanted.Version)
		switch {
		case err == nil:
			wanted.Version = version
			next.internal = wanted
		case kube.IsRefused(err) && wanted.Version == 0:
			// The bundle's Secret holds the credentials too, so only an older copy that stays would be a danger.
			result.Fail(err)
		default:
			return seen.secrets, result, err
		}
	}
	env.Cache.credentials = next.credentials
	return next, result, nil
}

// renderBundle returns nil while there is nothing to start a member with: no address, or no certificate.
func renderBundle(ctx context.Context, env *Env, seen observation, accounts []protocol.Account) (*protocol.Bundle, Result) {
	in, changes := seen.instance(), seen.state.Changes
	in.Spec = seen.specInForce()
	pods, result := place(ctx, env, seen, in.Spec)
	if !slices.ContainsFunc(pods, func(pod render.Placement) bool { return pod.ServiceIP != "" }) {
		return nil, result
	}
	material := seen.secrets.bundle.TLS
	if seen.state.Accepted.TLS != nil {
		var obtained Result
		material, obtained = syncCertificate(ctx, env.Certificates, seen, pods)
		result = result.And(obtained)
		// Plain clients go on being served until there is a certificate that they could use.
		if isPlain := seen.servedPorts().TLS == 0; isPlain && (material == nil || len(obtained.Stalls) > 0 || obtained.Waiting != "") {
			in.Spec, changes = in.Spec.WithPorts(seen.servedPorts()), changes.Without(staged.TLS)
			pods, _ = place(ctx, env, seen, in.Spec)
		}
	}
	bundle := in.Bundle(seen.secrets.credentials, accounts, pods)
	bundle.Changes, bundle.Persistent, bundle.Granted = changes, seen.isPersistent(), grantOf(seen.state)
	bundle.Switching = changes.At(staged.TLS, staged.GuardTLS, staged.SwitchTLS)
	if ports := in.Spec.Ports(); ports.TLS != 0 {
		if material == nil {
			return nil, result
		}
		bundle.TLS = material.OnPorts(ports)
	}
	if restore := seen.state.Restore; restore != nil {
		bundle.Restore = &protocol.Restore{Attempt: restore.Attempt}
		for shard := range restore.Shards {
			bundle.Restore.Loaders = append(bundle.Restore.Loaders, names.Pod(names.Shard(seen.resource.Name, shard), plan.LoaderOrdinal))
		}
	}
	result.Await(stageTimeouts(bundle, seen))
	joinShared(bundle, seen)
	return bundle, result.And(admitFollower(ctx, env.Sources, seen, bundle))
}

// stageTimeouts lets a new failure timeout into the bundle step by step, each once every pod has the one before. It says
// what it waits for, or "".
func stageTimeouts(bundle *protocol.Bundle, seen observation) string {
	published, wanted := seen.secrets.bundle, plan.Timeouts{Failure: bundle.FailureTimeout, Lease: bundle.FailureTimeout}
	next := plan.Timeouts{Failure: published.FailureTimeout, Lease: cmp.Or(published.LeaseTimeout, published.FailureTimeout)}
	if !seen.state.Formed || published.FailureTimeout == 0 || next == wanted {
		return ""
	}
	if everyoneIsCurrent(seen) && sharedAreCurrent(seen) {
		next = next.Toward(wanted.Failure)
	}
	bundle.FailureTimeout = next.Failure
	if next.Lease != next.Failure {
		bundle.LeaseTimeout = next.Lease
	}
	for i := range bundle.Groups {
		bundle.Groups[i].FailureTimeout = next.Failure
	}
	if next != wanted {
		return "the change to failureTimeout waits until every pod has heard of it, or is known to have stopped"
	}
	return ""
}

// saveBundle gives a bundle its generation, and stores it unless the Secret has it already.
func saveBundle(ctx context.Context, env *Env, seen observation, bundle *protocol.Bundle) (secrets, error) {
	next, published, now := seen.secrets, seen.secrets.bundle, env.Now()
	newest, anyLockedOut := published.Generation, false
	for _, m := range seen.snapshot.Own() {
		if m.Report != nil {
			newest = max(newest, m.Report.Generation)
		}
		anyLockedOut = anyLockedOut || seen.answers[m.Name].LockedOut
	}
	reissue := anyLockedOut && now.Sub(env.Cache.reissuedAt) > reissueInterval
	bundle.Generation = published.Generation
	isNew := !sameWhenStored(bundle, published) || newest > published.Generation || reissue
	if isNew {
		// The clock keeps generations rising even if the Secret was deleted while no member could be asked.
		bundle.Generation, env.Cache.publishedAt = max(newest+1, now.UnixMilli()), now
	}
	config := next.config
	if !isNew && config.Bundle == published && !config.Drifted && sameWhenStored(&config.Credentials, &next.credentials) {
		return next, nil
	}
	version, err := env.Store.SaveConfig(ctx, next.credentials, bundle, config.Version)
	if err != nil {
		return next, err
	}
	next.config = ConfigSecret{Record: Record{Version: version}, Credentials: next.credentials, Bundle: bundle}
	next.bundle, env.Cache.bundle = bundle, bundle
	if reissue {
		env.Cache.reissuedAt = now
	}
	return next, nil
}

// remount has the bundle reach agents that take none of the operator's keys, as after both Secrets have been put back from
// before a rotation. They take it from their mount, since its generation is higher.
func remount(ctx context.Context, pods Pods, seen observation) (result Result) {
	generation := seen.secrets.bundle.Generation
	for _, m := range seen.snapshot.Own() {
		if !seen.answers[m.Name].LockedOut {
			continue
		}
		result.Await("the stored keys are not those of " + m.Name + ", which is about to take them from its mounted Secret")
		if findPod(seen.objects.Pods, m.Name).Remounted != generation {
			result.Fail(pods.Remount(ctx, m, generation))
		}
	}
	return result
}
