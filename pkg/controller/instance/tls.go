package instance

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/certs"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/render"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// certificateError is what is wrong with a source of certificates.
type certificateError struct {
	message string
	// passing is true when it takes only time.
	passing bool
}

func (e *certificateError) Error() string { return e.message }

// material returns what servers should present and trust. Whatever is wrong with the source, they keep what they
// have, which is nil if they have nothing yet.
func (p *pass) material(ctx context.Context, pods []render.Placement) *protocol.TLS {
	settings, now := p.stored.state.Accepted.TLS, p.snapshot.Now
	needed, all := p.instance().Hosts(pods, p.outsideHosts(), p.options.ClusterDomain)
	var wanted certs.Pair
	var err error
	switch {
	case settings.SecretName != "":
		wanted, err = p.readCertificate(ctx, settings.SecretName)
	case settings.IssuerRef != nil:
		wanted, err = p.requestCertificate(ctx, all)
	default:
		wanted, err = p.issueCertificate(ctx, all)
	}
	current := p.stored.bundle.TLS
	if p.fail(err); err != nil {
		if current == nil {
			return nil
		}
		return new(*current)
	}

	if uncovered := wanted.Uncovered(needed); len(uncovered) > 0 {
		p.fail(&certificateError{"the certificate does not cover " + uncovered[0] + ", which clients are sent to: add that name", settings.SecretName == ""})
		if current != nil && len(certs.Pair{Certificate: current.Certificate, Key: current.Key}.Uncovered(needed)) < len(uncovered) {
			return new(*current)
		}
	}
	next := certs.Next(current, wanted, p.everyoneIsCurrent(), now)
	if next.Certificate != wanted.Certificate {
		p.await("members are learning to trust the new CA")
	}
	next.RequireClientCert = settings.RequireClientCert
	p.recheckIn(next.OtherUntil.Sub(now))
	p.recheckIn(wanted.Expiry().Sub(now))
	return &next
}

// readCertificate reads a Secret that someone else fills.
func (p *pass) readCertificate(ctx context.Context, name string) (certs.Pair, error) {
	read := func(name string) (certs.Pair, error) {
		data, exists, err := p.cluster.SecretData(ctx, p.key.Namespace, name)
		if err == nil && !exists {
			err = &certificateError{"waiting for Secret " + name + ", which is to hold a certificate", p.stored.state.Accepted.TLS.IssuerRef != nil}
		}
		return certs.FromSecret(data), err
	}
	pair, err := read(name)
	if caSecret := p.stored.state.Accepted.TLS.CASecret; err == nil && caSecret != "" {
		var ca certs.Pair
		ca, err = read(caSecret)
		pair.CA = cmp.Or(ca.CA, ca.Certificate)
	}
	if err != nil {
		return pair, err
	}
	if err := pair.Check(time.Now()); err != nil {
		p.recheckIn(time.Minute) // It may only be not valid yet.
		return pair, &certificateError{message: fmt.Sprintf("Secret %s cannot be used: %v", name, err)}
	}
	return pair, nil
}

// requestCertificate has cert-manager fill the Secret.
func (p *pass) requestCertificate(ctx context.Context, hosts []string) (certs.Pair, error) {
	requests := []render.Certificate{p.instance().Certificate(names.TLS(p.key.Name), hosts)}
	if p.stored.state.Accepted.TLS.RequireClientCert {
		requests = append(requests, p.instance().Certificate(names.ClientTLS(p.key.Name), nil))
	}
	// Certificates are not watched, since their kind may not exist. They are applied when they change, and again when
	// their Secret shows that one is not doing its job.
	pair, readErr := p.readCertificate(ctx, names.TLS(p.key.Name))
	overdueAt := pair.RenewAt().Add(pair.Expiry().Sub(pair.RenewAt()) / 10)
	neglected := readErr != nil || p.snapshot.Now.After(overdueAt) || len(pair.Uncovered(hosts)) > 0
	if p.recheckIn(overdueAt.Sub(p.snapshot.Now)); neglected {
		p.recheckIn(kube.RefusalMemory)
	}
	if digest := spec.Digest(requests); p.requested != digest || neglected && time.Since(p.requestedAt) >= kube.RefusalMemory {
		for _, request := range requests {
			content, err := json.Marshal(request)
			if err == nil {
				err = p.cluster.ApplyCertificate(ctx, content, p.owner)
			}
			if errors.Is(err, kube.ErrNoCertManager) {
				p.recheckIn(kube.RefusalMemory)
				return certs.Pair{}, &certificateError{message: "spec.tls.issuerRef needs cert-manager: install it, or remove issuerRef"}
			} else if err != nil {
				return certs.Pair{}, err
			}
		}
		p.requested, p.requestedAt = digest, time.Now()
	}
	return pair, readErr
}

// leaveIssuer takes the instance's Secrets back from cert-manager, before the state forgets that it had them.
func (p *pass) leaveIssuer(ctx context.Context, before, after *api.TLS) error {
	if before == nil || before.IssuerRef == nil || after.IssuerRef != nil {
		return nil
	}
	p.requested = ""
	for _, name := range []string{names.TLS(p.key.Name), names.ClientTLS(p.key.Name)} {
		if err := p.cluster.DeleteCertificate(ctx, p.key.Namespace, name, p.owner, name != after.SecretName); err != nil {
			return err
		}
	}
	return nil
}

// issueCertificate keeps a CA of the instance's own, and certificates from it.
func (p *pass) issueCertificate(ctx context.Context, hosts []string) (certs.Pair, error) {
	now := p.snapshot.Now
	ca, err := p.keepIssued(ctx, names.CA(p.key.Name), func(certs.Pair) bool { return true },
		func() (certs.Pair, error) { return certs.NewCA(p.key.Name, now) })
	if err != nil {
		return ca, err
	}
	issued := func(name string, hosts []string) (certs.Pair, error) {
		fits := func(pair certs.Pair) bool { return pair.CA == ca.Certificate && len(pair.Uncovered(hosts)) == 0 }
		return p.keepIssued(ctx, name, fits, func() (certs.Pair, error) { return ca.Issue(strings.TrimSuffix(name, "-tls"), hosts, now) })
	}
	// Clients get a certificate from a new CA only once the servers are on it.
	if current := p.stored.bundle.TLS; p.stored.state.Accepted.TLS.RequireClientCert && (current == nil || current.CA == ca.Certificate) {
		if _, err := issued(names.ClientTLS(p.key.Name), nil); err != nil {
			return ca, err
		}
	}
	return issued(names.TLS(p.key.Name), hosts)
}

// keepIssued returns the pair in one of the instance's Secrets, after making a new one if that is missing, unfit or due.
func (p *pass) keepIssued(ctx context.Context, name string, fits func(certs.Pair) bool, issue func() (certs.Pair, error)) (certs.Pair, error) {
	secret, err := readOwned(ctx, p, p.cluster.Secrets, name)
	if err != nil {
		return certs.Pair{}, err
	}
	pair := certs.FromSecret(secret.Data)
	if !p.snapshot.Now.Before(pair.RenewAt()) || !fits(pair) {
		if pair, err = issue(); err != nil {
			return pair, err
		}
	}
	if secret.ResourceVersion == "" {
		secret.Type = corev1.SecretTypeTLS
	}
	p.recheckIn(pair.RenewAt().Sub(p.snapshot.Now))
	return pair, p.saveSecret(ctx, &secret, name, pair.SecretData())
}

func (p *pass) failCertificate(problem *certificateError) {
	if problem.passing {
		p.await(problem.message)
	} else {
		p.stalls = append(p.stalls, plan.Stall{Reason: api.ReasonInvalidCertificate, Message: problem.message})
	}
}
