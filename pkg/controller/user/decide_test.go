package user

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/accounts"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

func formedInstance() *api.Valkey {
	return &api.Valkey{ObjectMeta: metav1.ObjectMeta{UID: "instance", Finalizers: []string{api.Finalizer}}}
}

// applied returns the facts of a Pending user whose account has just reached both members.
func applied() facts {
	return facts{
		user: &api.ValkeyUser{
			ObjectMeta: metav1.ObjectMeta{Name: "app", UID: "user", Generation: 1, Finalizers: []string{api.Finalizer}},
			Status:     api.ValkeyUserStatus{Phase: api.UserPending, ObservedGeneration: 1},
		},
		instance: formedInstance(),
		declared: &accounts.Declaration{Hashes: []string{"hash"}, Password: "password"},
		accounts: accounts.Summary{Instance: "instance", Users: lifecycle.UsersApplied, Members: 2, Answering: 2, Current: 2},
		account:  accounts.Outcome{User: "user", Generation: 1, Stored: protocol.Account{Hashes: []string{"hash"}}},
	}
}

func TestDecide(t *testing.T) {
	type change = func(*facts)
	var (
		ready       = func(f *facts) { f.user.Status.Phase, f.user.Status.Binding = api.UserReady, &api.Binding{} }
		isNew       = func(f *facts) { f.user.Status.Phase = "" }
		edited      = func(f *facts) { f.user.Generation++ }
		deleted     = func(f *facts) { f.user.DeletionTimestamp, f.declared = &metav1.Time{}, nil }
		dropped     = func(f *facts) { f.account.Dropped = true }
		noFinalizer = func(f *facts) { f.user.Finalizers = nil }
		noInstance  = func(f *facts) { f.instance = nil }
		unformed    = func(f *facts) { f.instance.Finalizers = nil }
		ending      = func(f *facts) { f.instance.DeletionTimestamp = &metav1.Time{} }
		namesake    = func(f *facts) { f.account.User = "earlier" }
		unreadable  = func(f *facts) { f.declared = nil }
		noPassword  = func(f *facts) { f.declared.Hashes = nil }
		rotated     = func(f *facts) { f.declared.Hashes = []string{"next"} }
		badRules    = func(f *facts) { f.declared.Problem = &accounts.Problem{Reason: api.ReasonInvalidRules} }
		noSecret    = func(f *facts) {
			f.declared = &accounts.Declaration{Problem: &accounts.Problem{Reason: api.ReasonSecretMissing}}
		}
		objection = func(f *facts) { f.account.Objection = "no such command" }
		overLimit = func(f *facts) { f.account.OverLimit = true }
		oneAway   = func(f *facts) { f.accounts.Answering, f.accounts.Current = 1, 1 }
		oneBehind = func(f *facts) { f.accounts.Current = 1 }
		paused    = func(f *facts) { f.accounts.Paused = true }
		stopped   = func(f *facts) { f.accounts.Users = lifecycle.UsersKept }
		slow      = func(f *facts) { f.applyingFor = quietApply }
	)
	for _, test := range []struct {
		name    string
		changes []change
		want    string
	}{
		{"the finalizer comes first", []change{noFinalizer, noPassword}, "Pending [addFinalizer] "},
		{"then a generated password", []change{noPassword}, "Pending [writeBinding] "},
		{"a new user is quiet", []change{isNew, oneBehind}, "Pending [] "},
		{"unless it takes long", []change{isNew, oneBehind, slow}, "Pending [writeStatus] Applying"},
		{"Ready needs every member", []change{oneAway}, "Pending [writeStatus] Applying"},
		{"the way into Ready", nil, "Ready [writeBinding writeStatus holdSecrets] Ready"},
		{"a restart unsettles no one", []change{ready, oneAway}, "Ready [writeBinding writeStatus holdSecrets] Ready"},
		{"the binding waits for a new password", []change{ready, rotated}, "Ready [writeStatus holdSecrets] Ready"},
		{"and for every member that answers", []change{ready, oneBehind}, "Ready [writeStatus holdSecrets] Ready"},
		{"it follows while Pending", []change{ready, edited, oneAway}, "Pending [writeBinding writeStatus] Applying"},
		{"and while Failed", []change{ready, badRules}, "Failed [writeBinding writeStatus] InvalidRules"},
		{"a user that never was Ready gets none", []change{badRules}, "Failed [writeStatus] InvalidRules"},
		{"a server refuses the rules", []change{objection}, "Failed [writeStatus] InvalidRules"},
		{"it refused earlier ones", []change{objection, edited, oneBehind}, "Pending [writeStatus] Applying"},
		{"too many accounts", []change{overLimit}, "Failed [writeStatus] TooManyUsers"},
		{"a missing Secret", []change{ready, noSecret}, "Pending [writeStatus] SecretMissing"},
		{"an unreadable Secret", []change{ready, unreadable}, "Ready [] "},
		{"a rotation while paused", []change{ready, rotated, paused}, "Pending [writeStatus] InstanceNotReady"},
		{"a stopped instance admits no one", []change{noFinalizer, stopped}, "Pending [writeStatus] InstanceNotReady"},
		{"nor one that has not formed", []change{noFinalizer, unformed}, "Pending [writeStatus] InstanceNotReady"},
		{"an earlier user's account", []change{namesake}, "Pending [] "},
		{"bad rules show with no instance", []change{noFinalizer, noInstance, badRules}, "Failed [writeStatus] InvalidRules"},
		{"the instance is deleted", []change{ready, ending}, "Pending [releaseSecrets removeFinalizer writeStatus] InstanceMissing"},
		{"while a Secret is unreadable", []change{ready, ending, unreadable}, "Ready [releaseSecrets removeFinalizer] "},
		{"deletion waits for the account", []change{ready, deleted}, "Deleting [writeStatus] Deleting"},
		{"not an earlier user's", []change{ready, deleted, dropped, namesake}, "Deleting [writeStatus] Deleting"},
		{"the account is gone", []change{ready, deleted, dropped}, "Deleting [releaseSecrets removeFinalizer] "},
		{"the instance is gone", []change{ready, deleted, noInstance}, "Deleting [releaseSecrets removeFinalizer] "},
		{"another's finalizer is left", []change{deleted, noFinalizer}, "Pending [] "},
	} {
		f := applied()
		for _, apply := range test.changes {
			apply(&f)
		}
		d := decide(f)
		if got := fmt.Sprintf("%s %v %s", d.To, d.Effects, d.reason); got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}
