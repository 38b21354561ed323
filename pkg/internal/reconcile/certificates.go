package reconcile

import (
	"context"
	"time"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/certs"
	"valkeeper.dev/valkeeper/pkg/internal/staged"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/render"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// syncCertificate returns what servers should present and trust, or nil if there is nothing yet.
func syncCertificate(ctx context.Context, source Certificates, seen observation, pods []render.Placement) (*protocol.TLS, Result) {
	current := seen.secrets.bundle.TLS
	offered, needed, obtained := source.Obtain(ctx, Desired{Spec: seen.state.Accepted}, pods, current)
	next, result := nextCertificate(certificateFacts{
		settings: seen.state.Accepted.TLS, current: current, offered: offered, needed: needed,
		change: seen.state.Changes.Of(staged.CA), now: seen.snapshot.Now,
	})
	return next, obtained.And(result)
}

type certificateFacts struct {
	settings *api.TLS
	// current is what the servers have, and offered what the source has. Either may be nil.
	current *protocol.TLS
	offered *certs.Pair
	// needed are the hosts that clients are sent to.
	needed []string
	// change is that of the CA, if one is under way.
	change staged.Change
	now    time.Time
}

// nextCertificate takes the offered certificate unless it is worse. Whatever is wrong with the source, servers keep what they have.
func nextCertificate(f certificateFacts) (_ *protocol.TLS, result Result) {
	if f.offered == nil {
		return f.current, result
	}
	if uncovered := f.offered.Uncovered(f.needed); len(uncovered) > 0 {
		problem := "the certificate does not cover " + uncovered[0] + ", which clients are sent to: add that name"
		if f.settings.SecretName == "" {
			result.Await(problem) // A new one has been asked for.
		} else {
			result.Stall(api.ReasonInvalidCertificate, problem)
		}
		if f.current != nil && len(certs.Pair{Certificate: f.current.Certificate, Key: f.current.Key}.Uncovered(f.needed)) < len(uncovered) {
			return f.current, result
		}
	}
	isTrusted := f.change.Stage == staged.ServeCA && f.change.Target == spec.Digest(f.offered.CA)
	next := certs.Next(f.current, *f.offered, isTrusted, f.now)
	if next.Certificate != f.offered.Certificate && f.change.Stage == "" {
		result.Await("members are learning to trust the new CA")
	}
	if f.change.Stage == staged.AnnounceCA {
		if lacking := (certs.Pair{Certificate: next.Certificate, Key: next.Key}).Uncovered(f.needed); len(lacking) > 0 {
			result.Stall(api.ReasonInvalidCertificate, "the certificate in use does not cover "+lacking[0]+", which clients are sent to; "+shortenTrustDelay)
		}
	}

	next.RequireClientCert = f.settings.RequireClientCert
	result.Requeue(next.OtherUntil.Sub(f.now))
	result.Requeue(f.offered.Expiry().Sub(f.now))
	return &next, result
}

const shortenTrustDelay = "one from the new CA is served after tls.trustDelay, which you can shorten"

// holdForCertificate keeps out members that clients could not verify. The old CA signs no more, and they do not trust the new one yet.
func holdForCertificate(seen observation, wanted spec.Spec) (_ spec.Spec, result Result) {
	before, served := seen.state.Accepted, seen.secrets.bundle.TLS
	grows := wanted.ShardCount() > before.ShardCount() || wanted.ShardSize() > before.ShardSize()
	if !grows || served == nil || wanted.Authority() == protocol.ByOperator || !seen.state.Changes.At(staged.CA, staged.TrustCA, staged.AnnounceCA) {
		return wanted, result
	}
	last := names.Host(seen.resource.Namespace, names.Pod(names.Shard(seen.resource.Name, wanted.ShardCount()-1), wanted.ShardSize()-1))
	if len(certs.Pair{Certificate: served.Certificate, Key: served.Key}.Uncovered([]string{last})) > 0 {
		wanted.Shards, wanted.ReplicasPerShard = before.Shards, before.ReplicasPerShard
		result.Await("new members wait for a certificate with their names; " + shortenTrustDelay)
	}
	return wanted, result
}
