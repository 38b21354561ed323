package state

import (
	"encoding/json"

	"valkeeper.dev/valkeeper/pkg/certs"
	"valkeeper.dev/valkeeper/pkg/spec"
)

const retainedKey = "retained.json"

// Retained is what stays with an instance's volumes, in the Secret <name>-retained. With it, an instance that is created over
// them serves the same clients and has room for the data.
type Retained struct {
	DefaultPassword  string `json:"defaultPassword"`
	SentinelPassword string `json:"sentinelPassword"`
	// CA is the one that the operator keeps for the instance, if any.
	CA      certs.Pair `json:"ca,omitzero"`
	Granted spec.Size  `json:"granted,omitzero"`
}

// Encode returns the data of a Secret.
func (r Retained) Encode() map[string][]byte {
	content, _ := json.Marshal(r) // Strings and numbers always encode.
	return map[string][]byte{retainedKey: content}
}

// DecodeRetained reads the data of a Secret. What it cannot read is as good as none.
func DecodeRetained(data map[string][]byte) Retained {
	var r Retained
	if json.Unmarshal(data[retainedKey], &r) != nil {
		return Retained{}
	}
	return r
}
