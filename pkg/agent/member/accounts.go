package member

import (
	"context"
	"errors"
	"maps"
	"slices"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// accounts is what has been set on the server, and how the server spelt it afterwards.
type accounts struct {
	set          map[string]protocol.Account
	fingerprints map[string]valkey.Fingerprint
	// rejected maps the accounts that the server refused to its words.
	rejected map[string]string
}

// sync makes the server's accounts exactly the given ones. Each is set on its own, so one that the server refuses harms no other.
func (a *accounts) sync(ctx context.Context, s *server, all []protocol.Account) error {
	live, err := s.conn.Accounts(ctx)
	if err != nil {
		return err
	}
	wanted, rejected := map[string]protocol.Account{}, map[string]string{}
	var changed []protocol.Account
	for _, account := range all {
		wanted[account.Name] = account
		before, wasSet := a.set[account.Name]
		if !wasSet || !before.Equal(account) || live[account.Name] != a.fingerprints[account.Name] {
			changed = append(changed, account)
		}
	}
	// Revocation comes first, since a slow server may leave no time for the rest.
	surplus := slices.DeleteFunc(slices.Sorted(maps.Keys(live)), func(name string) bool { return wanted[name].Name != "" })
	if len(surplus) > 0 {
		s.Log.Info("removing accounts", zap.Strings("accounts", surplus))
		if err := s.conn.DeleteAccounts(ctx, surplus); err != nil {
			return err
		}
	}
	for i, err := range s.conn.SetAccounts(ctx, changed) {
		account := changed[i]
		if reply, refused := errors.AsType[*valkey.ReplyError](err); refused {
			rejected[account.Name], wanted[account.Name] = reply.Text, protocol.Account{}
			continue
		}
		if err == nil && locksOutClients(a.set[account.Name], account) {
			err = s.conn.DropClientsOf(ctx, account.Name)
		}
		if err != nil {
			return err
		}
	}
	if len(changed) > 0 {
		if live, err = s.conn.Accounts(ctx); err != nil {
			return err
		}
	}
	*a = accounts{set: wanted, fingerprints: live, rejected: rejected}
	return nil
}

// locksOutClients reports whether those who are logged in must go. A name can pass straight from a deleted user to another,
// or back to the generated default account.
func locksOutClients(before, after protocol.Account) bool {
	changesHands := before.Owner != "" && before.Owner != after.Owner
	return changesHands || before.Anonymous && !after.Anonymous
}
