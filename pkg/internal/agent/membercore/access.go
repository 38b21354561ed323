package membercore

import (
	"cmp"
	"slices"
	"strings"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// ClientAccounts returns the bundle's accounts with no more rights than its Access allows.
func ClientAccounts(bundle *protocol.Bundle) []protocol.Account {
	if bundle.Access == "" {
		return bundle.Accounts
	}
	var accounts []protocol.Account
	for _, account := range bundle.Accounts {
		switch {
		case bundle.Access == protocol.ReadOnly || account.Name == protocol.ExporterAccount:
			accounts = append(accounts, withoutWrites(account))
		case account.Name == "default": // It cannot be deleted.
			accounts = append(accounts, protocol.Account{Name: account.Name})
		}
	}
	return accounts
}

// withoutWrites also binds scripts, which run with their caller's rights.
func withoutWrites(account protocol.Account) protocol.Account {
	const noWrites = "-@write"
	account.Rules = append(slices.Clone(account.Rules), noWrites)
	for i, rule := range account.Rules {
		if strings.HasPrefix(rule, "(") {
			account.Rules[i] = strings.TrimSuffix(rule, ")") + " " + noWrites + ")"
		}
	}
	return account
}

// addFollower lets a follower write only while clients cannot. So one that has not heard of a cutover changes nothing.
func (id Identity) addFollower(s *Setup, bundle *protocol.Bundle) {
	if !id.Version.AtLeast(protocol.OldestFollowing) {
		return
	}
	// Keys expire and are evicted only when the source says so.
	const importMode = "import-mode"
	s.Identity[importMode] = cmp.Or(bundle.Settings.Options[importMode], "no")
	if bundle.Source == nil {
		return
	}
	rules := []string{"~{*}valkeeper-source:*", "+info", "+config|get", "+function|list", "+function|delete", "+fcall_ro", "+get", "+del"}
	if bundle.Access != "" && bundle.Source.Task == protocol.TaskFollow {
		s.Identity[importMode], rules = "yes", []string{"~*", "&*", "+@all"}
	}
	s.Accounts, s.AdmitsFollower = append(s.Accounts, bundle.Keys.Account(protocol.FollowerAccount, rules...)), true
}

// isHeldForGood reports whether only the pause of another instance's follower keeps clients from writing here in vain.
func (m *member) isHeldForGood() bool { return m.server.info.Superseded && m.configured.Access == "" }

// endSupersededHold has writers get an error in place of no answer, and lets replication and expiry go on.
func (u *upkeep) endSupersededHold(done func(error)) {
	if u.primary.pause.active() {
		done(nil)
		return
	}
	// Valkey 8.0 does not show a hold. It cannot follow either, so only being superseded makes it read-only.
	isReadOnly := u.configured.Access == protocol.ReadOnly
	mayBeHeld := u.server.info.Superseded || !u.wasReadOnly && !u.Version.AtLeast(protocol.OldestFollowing)
	if u.wasReadOnly = isReadOnly; !mayBeHeld || u.configured.Access == "" {
		done(nil)
		return
	}
	effect.InOrder(u.command(Server.ResumeWrites), u.poll)(done)
}

// dropRestoredBookmark keeps the restored backup of a standby from passing for one, once it has writes of its own.
func (u *upkeep) dropRestoredBookmark(done func(error)) {
	if u.bundle.Restore == nil || u.bookmarkDropped || !u.server.info.Primary || u.role != rolePrimary || u.gates.fenced || u.server.paused {
		done(nil)
		return
	}
	u.command(Server.DropBookmark)(func(err error) {
		u.bookmarkDropped = err == nil
		done(err)
	})
}
