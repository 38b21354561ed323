package instance

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/certs"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/internal/reconcile"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/render"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// certificates reads a user's Secret, has cert-manager fill one, or issues its own.
type certificates struct {
	*client
	requested *certificateRequest
}

// certificateRequest is the last apply of cert-manager Certificates.
type certificateRequest struct {
	digest string
	at     time.Time
}

func (c certificates) Obtain(ctx context.Context, desired reconcile.Desired, pods []render.Placement, current *protocol.TLS) (pair *certs.Pair, needed []string, result reconcile.Result) {
	in := c.instance(desired)
	needed, all := in.Hosts(pods, access{c.client}.outsideHosts(in), c.options.ClusterDomain)
	switch settings := in.Spec.TLS; {
	case settings.SecretName != "":
		pair, result = c.Read(ctx, settings)
	case settings.IssuerRef != nil:
		pair, result = c.request(ctx, in, all)
	default:
		pair, result = c.issue(ctx, settings, all, current)
	}
	return pair, needed, result
}

func (c certificates) Read(ctx context.Context, settings *api.TLS) (_ *certs.Pair, result reconcile.Result) {
	read := func(name string) (certs.Pair, bool) {
		data, exists, err := c.cluster.SecretData(ctx, c.key.Namespace, name)
		switch missing := "waiting for Secret " + name + ", which is to hold a certificate"; {
		case err != nil || exists:
			result.Fail(err)
		case settings.IssuerRef != nil:
			result.Await(missing)
		default:
			result.Stall(api.ReasonInvalidCertificate, missing)
		}
		return certs.FromSecret(data), exists
	}
	name := cmp.Or(settings.SecretName, names.TLS(c.key.Name))
	pair, found := read(name)
	if found && settings.CASecret != "" {
		var ca certs.Pair
		ca, found = read(settings.CASecret)
		pair.CA = cmp.Or(ca.CA, ca.Certificate)
	}
	if !found {
		return nil, result
	}
	s, err := c.subject.spec(), pair.Check(time.Now())
	// A lone member is no server's client, so it can still take renewals. Without a volume it needs a replica to be replaced.
	servesAlone := errors.Is(err, certs.ErrNoRoot) && s.Authority() == protocol.ByOperator && s.ShardSize() == 1
	if err != nil && (!servesAlone || !s.Persistent()) {
		result.Stall(api.ReasonInvalidCertificate, fmt.Sprintf("Secret %s cannot be used: %v", name, err))
		result.Requeue(time.Minute) // It may only be not valid yet.
	}
	if err != nil && !servesAlone {
		return nil, result
	}
	return &pair, result
}

// request has cert-manager fill the Secret. Certificates are not watched, since their kind may not exist. They are applied
// when they change, and again when their Secret shows that one is not doing its job.
func (c certificates) request(ctx context.Context, in render.Instance, hosts []string) (*certs.Pair, reconcile.Result) {
	requests := []render.Certificate{in.Certificate(names.TLS(c.key.Name), hosts)}
	if in.Spec.TLS.RequireClientCert {
		requests = append(requests, in.Certificate(names.ClientTLS(c.key.Name), nil))
	}
	pair, result := c.Read(ctx, in.Spec.TLS)
	neglected := pair == nil
	if pair != nil {
		untilOverdue := time.Until(pair.RenewAt().Add(pair.Expiry().Sub(pair.RenewAt()) / 10))
		neglected = untilOverdue < 0 || len(pair.Uncovered(hosts)) > 0
		result.Requeue(untilOverdue)
	}
	if neglected {
		result.Requeue(kube.RefusalMemory)
	}
	digest, retryIsDue := spec.Digest(requests), neglected && time.Since(c.requested.at) >= kube.RefusalMemory
	if c.requested.digest == digest && !retryIsDue {
		return pair, result
	}
	for _, request := range requests {
		content, err := json.Marshal(request)
		if err == nil {
			err = c.cluster.ApplyCertificate(ctx, content, c.owner)
		}
		if errors.Is(err, kube.ErrNoCertManager) {
			missing := reconcile.Result{RequeueAfter: kube.RefusalMemory}
			missing.Stall(api.ReasonInvalidCertificate, "spec.tls.issuerRef needs cert-manager: install it, or remove issuerRef")
			return nil, missing
		}
		if err != nil {
			return nil, reconcile.Failed(err)
		}
	}
	*c.requested = certificateRequest{digest, time.Now()}
	return pair, result
}

func (c certificates) LeaveIssuer(ctx context.Context, next *api.TLS) error {
	*c.requested = certificateRequest{}
	for _, name := range []string{names.TLS(c.key.Name), names.ClientTLS(c.key.Name)} {
		withSecret := name != next.SecretName
		if err := c.cluster.DeleteCertificate(ctx, c.key.Namespace, name, c.owner, withSecret); err != nil {
			return err
		}
	}
	return nil
}

// issue keeps a CA of the instance's own, and certificates from it.
func (c certificates) issue(ctx context.Context, settings *api.TLS, hosts []string, current *protocol.TLS) (_ *certs.Pair, result reconcile.Result) {
	now := time.Now()
	sync := func(name string, fits func(certs.Pair) bool, issue func() (certs.Pair, error)) *certs.Pair {
		pair, err := c.syncIssued(ctx, name, func(pair certs.Pair) bool { return now.Before(pair.RenewAt()) && fits(pair) }, issue)
		if err != nil {
			result.Fail(err)
			return nil
		}
		result.Requeue(pair.RenewAt().Sub(now))
		return &pair
	}
	ca := sync(names.CA(c.key.Name), func(certs.Pair) bool { return true }, func() (certs.Pair, error) {
		// Clients of the instance that left the volumes trust its CA. Once servers have one, a missing Secret asks for another.
		if current == nil {
			if retained, err := c.readRetained(ctx); err != nil || now.Before(retained.CA.RenewAt()) {
				return retained.CA, err
			}
		}
		return certs.NewCA(c.key.Name, now)
	})
	if ca == nil {
		return nil, result
	}
	syncLeaf := func(name string, hosts []string) *certs.Pair {
		fits := func(pair certs.Pair) bool { return pair.CA == ca.Certificate && len(pair.Uncovered(hosts)) == 0 }
		return sync(name, fits, func() (certs.Pair, error) { return ca.Issue(strings.TrimSuffix(name, "-tls"), hosts, now) })
	}
	// Clients get a certificate from a new CA only once the servers are on it.
	serversAreOnCA := current == nil || current.CA == ca.Certificate
	if settings.RequireClientCert && serversAreOnCA && syncLeaf(names.ClientTLS(c.key.Name), nil) == nil {
		return nil, result
	}
	pair := syncLeaf(names.TLS(c.key.Name), hosts)
	return pair, result
}

// syncIssued returns the pair in one of the instance's Secrets, after making a new one unless that is good.
func (c certificates) syncIssued(ctx context.Context, name string, good func(certs.Pair) bool, issue func() (certs.Pair, error)) (certs.Pair, error) {
	secret, err := readOwned(ctx, c.client, c.cluster.Secrets, name)
	if err != nil {
		return certs.Pair{}, err
	}
	pair := certs.FromSecret(secret.Data)
	if !good(pair) {
		if pair, err = issue(); err != nil {
			return pair, err
		}
	}
	if c.isOwned(&secret.ObjectMeta) && maps.EqualFunc(pair.SecretData(), secret.Data, bytes.Equal) {
		return pair, nil
	}
	if secret.ResourceVersion == "" {
		secret.Type = corev1.SecretTypeTLS
	}
	_, err = c.saveSecret(ctx, secret, name, pair.SecretData())
	return pair, err
}
