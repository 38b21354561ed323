package reconcile

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/pkg/acl"
	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/certs"
	"valkeeper.dev/valkeeper/pkg/controller/accounts"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/internal/staged"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

func TestAdmit(t *testing.T) {
	existing := func(f *admissionFacts) {
		f.bundle.Accounts = []protocol.Account{{Name: "app", Owner: "uid", Rules: []string{"+old"}, Hashes: []string{"old"}}}
	}
	for name, c := range map[string]struct {
		change func(*admissionFacts)
		// want is the user's rules and hashes, or "" for no account.
		want    string
		awaited bool
	}{
		"a new user":            {func(*admissionFacts) {}, "+new new", false},
		"without its finalizer": {func(f *admissionFacts) { f.declarations[0].User.Finalizers = nil }, "", true},
		"with unchecked rules":  {func(f *admissionFacts) { f.checked = nil }, "", true},
		"with refused rules":    {func(f *admissionFacts) { f.checked["app"] = "no" }, "", false},
		"soon after a bundle":   {func(f *admissionFacts) { f.tooSoon = true }, "", true},
		"before Ready":          {func(f *admissionFacts) { f.treatment = lifecycle.UsersWait }, "", true},
		"during a restore":      {func(f *admissionFacts) { f.restoring = true }, "", false},
		"outranked":             {func(f *admissionFacts) { existing(f); f.declarations[0].Outranked = true }, "", false},
		"edited":                {existing, "+new new", false},
		"edited badly":          {func(f *admissionFacts) { existing(f); f.checked["app"] = "no" }, "+old new", false},
		"its Secret is gone":    {func(f *admissionFacts) { existing(f); f.declarations[0].Hashes = nil }, "+new old", false},
		"paused":                {func(f *admissionFacts) { existing(f); f.paused, f.checked = true, nil }, "+old old", false},
		"deleted":               {func(f *admissionFacts) { existing(f); f.declarations = nil }, "", false},
		"made anew":             {func(f *admissionFacts) { existing(f); f.declarations[0].User.UID, f.checked = "other", nil }, "", true},
	} {
		user := &api.ValkeyUser{ObjectMeta: metav1.ObjectMeta{Name: "app", UID: "uid", Finalizers: []string{api.Finalizer}}}
		facts := admissionFacts{
			declarations: []accounts.Declaration{{User: user, Rules: acl.Rules{Words: []string{"+new"}}, Hashes: []string{"new"}}},
			checked:      map[string]string{"app": ""}, bundle: &protocol.Bundle{}, treatment: lifecycle.UsersApplied,
		}
		c.change(&facts)
		admitted := admit(facts)
		bundle := protocol.Bundle{Accounts: admitted.accounts}
		account, _ := bundle.Account("app")
		got := strings.Join(slices.Concat(account.Rules, account.Hashes), " ")
		if _, hasDefault := bundle.Account(acl.DefaultUser); got != c.want || (admitted.awaited != "") != c.awaited || !hasDefault {
			t.Errorf("%s: got %+v", name, admitted)
		}
	}
}

func TestNextCertificate(t *testing.T) {
	must := func(pair certs.Pair, err error) *certs.Pair {
		if err != nil {
			t.Fatal(err)
		}
		return &pair
	}
	ca, otherCA, hosts := must(certs.NewCA("a", noon)), must(certs.NewCA("b", noon)), []string{"db.shop.svc"}
	present, renewed := must(ca.Issue("db", hosts, noon)), must(ca.Issue("db", hosts, noon))
	foreign, narrow := must(otherCA.Issue("db", hosts, noon)), must(ca.Issue("db", []string{"other"}, noon))
	at := func(stage staged.Stage) staged.Change {
		return staged.Change{Stage: stage, Target: spec.Digest(foreign.CA)}
	}
	for name, c := range map[string]struct {
		change        func(*certificateFacts)
		want          *certs.Pair
		waits, stalls bool
	}{
		"renewed":               {change: func(f *certificateFacts) { f.offered = renewed }, want: renewed},
		"the source fails":      {change: func(*certificateFacts) {}, want: present},
		"lacking a name":        {change: func(f *certificateFacts) { f.offered = narrow }, want: present, waits: true},
		"a user's, lacking one": {change: func(f *certificateFacts) { f.offered, f.settings.SecretName = narrow, "own" }, want: present, stalls: true},
		"from a new CA":         {change: func(f *certificateFacts) { f.offered = foreign }, want: present, waits: true},
		"from a CA some trust": {change: func(f *certificateFacts) {
			f.offered, f.current.OtherCA, f.change = foreign, foreign.CA, at(staged.AnnounceCA)
		}, want: present},
		"from a CA all do trust": {change: func(f *certificateFacts) {
			f.offered, f.current.OtherCA, f.change = foreign, foreign.CA, at(staged.ServeCA)
		}, want: foreign},
	} {
		facts := certificateFacts{
			settings: &api.TLS{}, current: &protocol.TLS{Certificate: present.Certificate, Key: present.Key, CA: present.CA}, needed: hosts, now: noon,
		}
		c.change(&facts)
		next, result := nextCertificate(facts)
		if next.Certificate != c.want.Certificate || (result.Waiting != "") != c.waits || (len(result.Stalls) > 0) != c.stalls {
			t.Errorf("%s: the wrong certificate, or %+v", name, result)
		}
	}
}

func TestNextAddress(t *testing.T) {
	var none protocol.Endpoint
	first, second := protocol.Endpoint{Host: "203.0.113.1", Port: 1}, protocol.Endpoint{Host: "203.0.113.2", Port: 2}
	inside := protocol.Member{Name: "db-0-0", IP: "10.0.0.1", Endpoint: protocol.Endpoint{Host: "10.0.0.1"}}
	outside := protocol.Member{Name: "db-0-0", IP: "10.0.0.1", Endpoint: first}
	serving := &protocol.Report{State: protocol.Running, Open: true}
	for name, c := range map[string]struct {
		arch          api.Arch
		report        *protocol.Report
		before        protocol.Member
		offered, want protocol.Endpoint
		mustDial      bool
	}{
		"unchanged":                      {api.ArchFailover, serving, outside, first, first, false},
		"its Service is gone for now":    {api.ArchFailover, serving, outside, none, first, false},
		"moving while it serves":         {api.ArchFailover, serving, outside, second, second, true},
		"down, at an address that works": {api.ArchFailover, nil, inside, second, none, false},
		"down, and outside already":      {api.ArchFailover, nil, outside, second, second, false},
		"a new member":                   {api.ArchFailover, nil, protocol.Member{}, second, second, false},
		"not used for replication":       {api.ArchCluster, serving, inside, second, second, false},
	} {
		s := &plan.Snapshot{State: state.State{Formed: true}}
		s.State.Accepted.Arch = c.arch
		if got, mustDial := nextAddress(s, "shop", plan.Member{Report: c.report}, c.before, c.offered); got != c.want || mustDial != c.mustDial {
			t.Errorf("%s: got %v, and dialling is %v", name, got, mustDial)
		}
	}
}

func TestLoadCredentials(t *testing.T) {
	of := func(key protocol.Key) state.Credentials {
		return state.Credentials{Keys: protocol.Keys{key}, DefaultPassword: string(key)}
	}
	both := Stored{Internal: InternalSecret{Credentials: of("internal")}, Config: ConfigSecret{Credentials: of("config")}}
	for name, c := range map[string]struct {
		stored Stored
		bundle protocol.Bundle
		cached state.Credentials
		want   string
	}{
		"both Secrets":                  {stored: both, cached: of("cached"), want: "internal; internal"},
		"one deleted":                   {stored: Stored{Config: both.Config}, cached: of("cached"), want: "config; config"},
		"both deleted":                  {cached: of("cached"), want: "cached; cached"},
		"and the operator restarted":    {stored: Stored{DefaultPassword: "kept"}, want: "newnew; kept"},
		"from before a rotation":        {stored: both, bundle: protocol.Bundle{Keys: protocol.Keys{"later"}}, want: "later; internal"},
		"copied from another namespace": {stored: both, bundle: protocol.Bundle{Namespace: "other"}, want: "internal,newnew; internal"},
	} {
		got := loadCredentials(Resource{Namespace: "shop"}, c.stored, &c.bundle, c.cached, func() string { return "new" })
		if keys := strings.ReplaceAll(string(got.Encode()["keys"]), "\n", ","); keys+"; "+got.DefaultPassword != c.want {
			t.Errorf("%s: got %s; %s", name, keys, got.DefaultPassword)
		}
	}
}

func TestSharersGroupsAreListedOnce(t *testing.T) {
	theirs := &protocol.Bundle{SharedSentinels: "pool", Sentinels: []protocol.Member{{}}, Groups: []protocol.Group{{Name: "db"}}}
	seen := observation{resource: Resource{Name: "pool-shared", Sharers: []Sharer{{"db", theirs}, {"new", nil}}}}
	bundle := &protocol.Bundle{}
	seen.resource.Spec.SentinelsOnly, seen.secrets.bundle = true, bundle
	for range 2 {
		if joinShared(bundle, seen); len(bundle.Groups) != 1 {
			t.Fatalf("the groups are %+v", bundle.Groups)
		}
	}
}

func TestConditions(t *testing.T) {
	available, stall := plan.Assessment{Available: true}, &plan.Stall{Reason: "Why", Message: "do this"}
	for name, c := range map[string]struct {
		verdict verdict
		want    string
	}{
		"ready":              {verdict{phase: api.PhaseReady, assessed: available}, "Ready Available"},
		"with work left":     {verdict{phase: api.PhaseReady, assessed: available, unfinished: true}, "Available Reconciling"},
		"stalled":            {verdict{phase: api.PhaseReady, assessed: available, stall: stall}, "Available Stalled"},
		"not yet open":       {verdict{phase: api.PhaseInitializing, assessed: available}, "Reconciling"},
		"without a primary":  {verdict{phase: api.PhaseDegraded}, "Reconciling"},
		"stopped on purpose": {verdict{phase: api.PhaseStopped}, ""},
	} {
		var holding []string
		for _, condition := range statusOf(Resource{}, c.verdict, noon).Conditions {
			if condition.Status == metav1.ConditionTrue {
				holding = append(holding, condition.Type)
			}
		}
		if got := strings.Join(holding, " "); got != c.want {
			t.Errorf("%s: %q hold, want %q", name, got, c.want)
		}
	}
}

func TestInstanceThatMakesNoProgressIsStalled(t *testing.T) {
	w := readyWorld(t, 3)
	w.silence("db-0-2")
	for _, want := range []bool{false, true} {
		w.settle()
		if stalled := meta.IsStatusConditionTrue(w.resource.Status.Conditions, api.ConditionStalled); stalled != want {
			t.Errorf("at %s the status is %+v", w.now, w.resource.Status)
		}
		w.now = w.now.Add(plan.StuckAfter)
	}
}

func TestFailSortsErrors(t *testing.T) {
	for _, c := range []struct {
		err  error
		want string
	}{
		{nil, ""},
		{errBroken, "retry"},
		{ErrOutOfTime, "wait"},
		{&kube.TakenError{Leaving: true}, "wait"},
		{fmt.Errorf("applying: %w", &kube.TakenError{}), api.ReasonNameConflict},
		{&kube.RefusedError{Err: errBroken}, api.ReasonRefused},
		{&state.NewerFormatError{Format: 2}, api.ReasonRefused},
		{errors.Join(&StallError{Reason: "Why"}, errBroken), "Why"},
	} {
		var got string
		switch result := Failed(c.err); {
		case len(result.Errs) > 0:
			got = "retry"
		case result.Waiting != "":
			got = "wait"
		case len(result.Stalls) > 0 && result.RequeueAfter > time.Second:
			got = result.Stalls[0].Reason
		}
		if got != c.want {
			t.Errorf("%v: got %q, want %q", c.err, got, c.want)
		}
	}
}
