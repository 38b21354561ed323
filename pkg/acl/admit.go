package acl

import (
	"encoding/json"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// An instance's accounts are stored in one Secret, beside the rest of its bundle.
const (
	secretLimit = 1 << 20
	// AccountsLimit is the size of all accounts in that Secret beyond which no new account is added.
	AccountsLimit = 896 << 10
	// growthRoom is kept for the accounts that exist, so that a full instance can still take a right away or rotate a password.
	growthRoom = 32 << 10
	// spareRoom is kept for the credentials, and for the rest of the bundle to grow.
	spareRoom = 16 << 10
)

// Admit returns the wanted accounts that fit in the Secret, and the names of those that do not. rest is the size in
// bytes of the rest of the bundle. A stored account is never dropped. If its edit does not fit, it keeps its old rules,
// and gets its new passwords if those fit.
func Admit(wanted []protocol.Account, stored map[string]protocol.Account, rest int) (admitted []protocol.Account, refused map[string]bool) {
	room := min(AccountsLimit, secretLimit-rest-growthRoom-spareRoom)
	current := make([]protocol.Account, len(wanted))
	for i, account := range wanted {
		if before := stored[account.Name]; before.Owner == account.Owner {
			current[i] = before
		}
		room -= size(current[i])
	}
	refused = map[string]bool{}
	for i, account := range wanted {
		take := func(next protocol.Account, slack int) bool {
			growth := size(next) - size(current[i])
			fits := growth <= 0 || growth <= room+slack || next.Owner == "" || next.Name == DefaultUser
			if fits {
				current[i], room = next, room-growth
			}
			return fits
		}
		switch rotated := current[i]; {
		case rotated.Equal(account):
		case rotated.Name == "":
			refused[account.Name] = !take(account, 0)
		case !take(account, growthRoom):
			refused[account.Name], rotated.Hashes, rotated.Anonymous = true, account.Hashes, account.Anonymous
			take(rotated, growthRoom)
		}
		if current[i].Name != "" {
			admitted = append(admitted, current[i])
		}
	}
	return admitted, refused
}

func size(account protocol.Account) int {
	if account.Name == "" {
		return 0
	}
	encoded, _ := json.Marshal(account) // Strings always encode.
	return len(encoded) + len(",")
}
