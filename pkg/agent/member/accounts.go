package member

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// accountAudit is how often the server's accounts are compared with what was set, to undo changes made by hand.
const accountAudit = 2 * time.Second

// accounts is what has been set on the server, and how the server spelt it afterwards.
type accounts struct {
	set          map[string]protocol.Account
	fingerprints map[string]valkey.Fingerprint
	generation   int64
	auditedAt    time.Time
}

// ownAccount has a password that never leaves the process, so no rotation can lock the agent out.
func (a *agent) ownAccount() protocol.Account {
	return protocol.Account{Name: protocol.AgentAccount, Hashes: []string{protocol.HashPassword(a.password)}, Rules: []string{"~*", "&*", "+@all"}}
}

func (a *agent) internalAccounts(bundle *protocol.Bundle) []protocol.Account {
	replication := []string{"+psync", "+sync", "+replconf", "+ping"} // Dual-channel replication uses SYNC.
	if bundle.Authority == protocol.ByCluster {
		// A primary that exports slots logs in to the importer with this account.
		replication = append(replication, "+select", "+@write", "~*", "+cluster|setslot")
		if a.version.Major() >= 9 {
			replication = append(replication, "+cluster|syncslots")
		}
	}
	internal := []protocol.Account{
		a.ownAccount(),
		bundle.Keys.Account(protocol.ReplicationAccount, replication...),
		bundle.Keys.Account(protocol.BackupAccount, "+sync", "+replconf"),
	}
	if bundle.Authority == protocol.BySentinel {
		internal = append(internal, bundle.Keys.Account(protocol.SentinelAccount,
			"&__sentinel__:hello", "+multi", "+exec", "+slaveof", "+replicaof", "+failover", "+ping", "+subscribe", "+publish",
			"+info", "+role", "+config|rewrite", "+client|setname", "+client|kill", "+script|kill"))
	}
	return internal
}

// keepAccounts makes the server's accounts exactly the bundle's. Each is set on its own, so one that the server
// refuses harms no other.
func (a *agent) keepAccounts(ctx context.Context, bundle *protocol.Bundle) error {
	isNew := a.accounts.generation != bundle.Generation
	if !isNew && time.Since(a.accounts.auditedAt) < accountAudit {
		return nil
	}
	live, err := a.server.Accounts(ctx)
	if err != nil {
		return err
	}
	wanted, rejected := map[string]protocol.Account{}, map[string]string{}
	var changed []protocol.Account
	for _, account := range slices.Concat(bundle.Accounts, a.internalAccounts(bundle)) {
		wanted[account.Name] = account
		before, wasSet := a.accounts.set[account.Name]
		if !wasSet || !before.Equal(account) || live[account.Name] != a.accounts.fingerprints[account.Name] {
			changed = append(changed, account)
		}
	}
	// Revocation comes first, since a slow server may leave no time for the rest.
	surplus := slices.DeleteFunc(slices.Sorted(maps.Keys(live)), func(name string) bool { _, keep := wanted[name]; return keep })
	if len(surplus) > 0 {
		a.Log.Info("removing accounts", zap.Strings("accounts", surplus))
		if err := a.server.DeleteAccounts(ctx, surplus); err != nil {
			return err
		}
	}
	for i, err := range a.server.SetAccounts(ctx, changed) {
		account, before := changed[i], a.accounts.set[changed[i].Name]
		if reply, refused := errors.AsType[*valkey.ReplyError](err); refused {
			rejected[account.Name], wanted[account.Name] = reply.Text, protocol.Account{}
			continue
		}
		// A name can pass straight from a deleted user to another, or back to the generated default account.
		if revoked := before.Owner != "" && before.Owner != account.Owner; err == nil && (revoked || before.Anonymous && !account.Anonymous) {
			err = a.server.DropClientsOf(ctx, account.Name)
		}
		if err != nil {
			return err
		}
	}
	if len(changed) > 0 {
		if live, err = a.server.Accounts(ctx); err != nil {
			return err
		}
	}
	a.accounts = accounts{set: wanted, fingerprints: live, generation: bundle.Generation, auditedAt: time.Now()}
	a.update(func(s *state) { s.rejected = rejected })
	return nil
}
