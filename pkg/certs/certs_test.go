package certs

import (
	"slices"
	"strings"
	"testing"
	"time"
)

var now = time.Date(2030, time.March, 1, 0, 0, 0, 0, time.UTC)

func issued(t *testing.T, hosts ...string) Pair {
	t.Helper()
	ca, err := NewCA("cache", now)
	if err != nil {
		t.Fatal(err)
	}
	pair, err := ca.Issue("cache", hosts, now)
	if err != nil {
		t.Fatal(err)
	}
	return pair
}

func TestCheck(t *testing.T) {
	good, other := issued(t, "cache.shop.svc"), issued(t, "cache.shop.svc")
	if err := good.Check(now); err != nil {
		t.Fatal(err)
	}
	for want, pair := range map[string]Pair{
		"no tls.key":        {Certificate: good.Certificate, CA: good.CA},
		"no ca.crt":         {Certificate: good.Certificate, Key: good.Key},
		"does not match":    {good.Certificate, other.Key, good.CA},
		"unknown authority": {good.Certificate, good.Key, other.CA},
		"key usage":         issued(t),
	} {
		if err := pair.Check(now); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	if err := good.Check(good.Expiry().Add(time.Second)); err == nil {
		t.Error("an expired certificate passes")
	}
}

func TestRenewalComesAtTwoThirds(t *testing.T) {
	pair := issued(t, "cache.shop.svc")
	if left := pair.Expiry().Sub(pair.RenewAt()).Round(24 * time.Hour); left != leafLifetime/3 {
		t.Errorf("it is renewed with %s left", left)
	}
	if !(Pair{}).RenewAt().IsZero() {
		t.Error("a missing certificate is not due")
	}
}

func TestUncovered(t *testing.T) {
	got := issued(t, "*.shop.svc", "10.0.0.1").Uncovered([]string{"cache.shop.svc", "10.0.0.1", "10.0.0.2", "cache.bank.svc"})
	if want := []string{"10.0.0.2", "cache.bank.svc"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestNewCAIsTrustedBeforeItIsServed(t *testing.T) {
	old, fresh := issued(t, "cache.shop.svc"), issued(t, "cache.shop.svc")
	current := Next(nil, old, false, now)
	for _, step := range []struct {
		name          string
		settled       bool
		after         time.Duration
		serves, trust string
	}{
		{"at first", true, 0, old.Certificate, old.CA + fresh.CA},
		{"while a member is behind", false, 0, old.Certificate, old.CA + fresh.CA},
		{"once all trust it", true, 0, fresh.Certificate, fresh.CA + old.CA},
		{"during the overlap", true, Overlap / 2, fresh.Certificate, fresh.CA + old.CA},
		{"after the overlap", true, Overlap, fresh.Certificate, fresh.CA},
	} {
		current = Next(&current, fresh, step.settled, now.Add(step.after))
		if current.Certificate != step.serves || current.Trusted() != step.trust {
			t.Errorf("%s: the right certificate is served: %t; the right CAs are trusted: %t",
				step.name, current.Certificate == step.serves, current.Trusted() == step.trust)
		}
	}
}

func TestExpiredCertificateIsReplacedAtOnce(t *testing.T) {
	old, fresh := issued(t, "cache.shop.svc"), issued(t, "cache.shop.svc")
	current := Next(nil, old, false, now)
	if Next(&current, fresh, false, old.Expiry()).Certificate != fresh.Certificate {
		t.Error("the expired certificate stays")
	}
}
