package accounts

import (
	"reflect"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/render"
)

// Posting is what an instance's latest reconcile found out for its users.
type Posting struct {
	Summary
	// Outcomes are by the name of the ValkeyUser.
	Outcomes map[string]Outcome
}

// Summary is the part of a posting that concerns every user.
type Summary struct {
	Instance   types.UID
	Users      lifecycle.Users
	Paused     bool
	Connection render.Connection
	// Of the Members, some are Answering, and of those some are Current: they have the stored accounts.
	Members, Answering, Current int
}

// Delivered reports whether some member answers, and every one that does has the stored accounts.
func (s Summary) Delivered() bool { return s.Current > 0 && s.Current == s.Answering }

// Outcome is what became of one user.
type Outcome struct {
	User       types.UID
	Generation int64
	// Stored is the account as the bundle has it, or zero.
	Stored protocol.Account
	// Objection is a server's reason to refuse the declared rules.
	Objection string
	// OverLimit is true when the bundle has no room for the account as it is declared.
	OverLimit bool
	// Dropped is true when the reconcile saw the user being deleted, and its account is gone from the stored bundle.
	Dropped bool
}

// Board carries postings from the instance controller to the user controller.
type Board struct {
	mu       sync.Mutex
	postings map[cache.ObjectName]Posting
	notify   func(user cache.ObjectName)
}

// Subscribe names the function that is told of each user whose outcome has changed. It must be called before any posting.
func (b *Board) Subscribe(notify func(user cache.ObjectName)) {
	b.notify, b.postings = notify, map[cache.ObjectName]Posting{}
}

// Post replaces an instance's posting.
func (b *Board) Post(instance cache.ObjectName, posting Posting) {
	b.mu.Lock()
	defer b.mu.Unlock()
	before := b.postings[instance]
	b.postings[instance] = posting
	concernsAll := !reflect.DeepEqual(before.Summary, posting.Summary)
	for user, outcome := range posting.Outcomes {
		if concernsAll || !reflect.DeepEqual(before.Outcomes[user], outcome) {
			b.notify(cache.NewObjectName(instance.Namespace, user))
		}
	}
}

// Remove drops an instance's posting.
func (b *Board) Remove(instance cache.ObjectName, uid types.UID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.postings[instance].Instance == uid {
		delete(b.postings, instance)
	}
}

// Read returns an instance's posting, which is zero until this operator has made a reconcile of the instance.
func (b *Board) Read(instance cache.ObjectName) Posting {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.postings[instance]
}
