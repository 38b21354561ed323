package plugin

import (
	"encoding/json"

	"k8s.io/apimachinery/pkg/types"
)

// fieldManager is who the plugin's changes are recorded under.
const fieldManager = "kubectl-valkey"

// patch changes an object only if it is still the one that was read.
type patch struct {
	Metadata patchMetadata              `json:"metadata"`
	Spec     map[string]json.RawMessage `json:"spec,omitempty"`
}

type patchMetadata struct {
	UID             types.UID         `json:"uid,omitempty"`
	ResourceVersion string            `json:"resourceVersion,omitempty"`
	Annotations     map[string]string `json:"annotations,omitempty"`
	Finalizers      []string          `json:"finalizers,omitzero"`
}

func (p patch) encode() []byte {
	encoded, _ := json.Marshal(p) // Its raw parts are this package's own.
	return encoded
}
