package backup

import (
	"fmt"

	"valkeeper.dev/valkeeper/pkg/internal/rdb"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// needs is what converted keys ask of a server. Only the server knows whether it has that, but its refusal names no key.
type needs struct {
	// moduleKeys has the first key of each module's type.
	moduleKeys map[string]string
	// lastDBKey is the first key of lastDB, the highest database with keys.
	lastDB    int
	lastDBKey string
}

func (n *needs) add(key rdb.Entry) {
	if key.DB > n.lastDB {
		n.lastDB, n.lastDBKey = key.DB, quoteKey(key.Key)
	}
	if key.Module == "" || n.moduleKeys[key.Module] != "" {
		return
	}
	if n.moduleKeys == nil {
		n.moduleKeys = map[string]string{}
	}
	n.moduleKeys[key.Module] = quoteKey(key.Key)
}

// explain restates a server's refusal with a key that it is about and the fix, where it can.
func (n *needs) explain(refusal string) string {
	if valkey.NeedsDatabases(refusal) {
		return fmt.Sprintf("the key %s is in database %d, which the server does not have: set config.databases to %d or more, "+
			"or config.cluster-databases in a cluster of Valkey 9", n.lastDBKey, n.lastDB, n.lastDB+1)
	}
	for module, key := range n.moduleKeys {
		if valkey.NeedsModuleType(refusal, module) {
			return fmt.Sprintf("the key %s is of the module type %s: add a module that reads it to spec.modules, "+
				"or delete such keys at the source", key, module)
		}
	}
	return refusal
}
