package spec

import (
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

// The instance's state holds the spec and a second copy of its pod templates. The bundle holds its settings and the
// accounts. Each of those objects is limited to 1 MiB. The admission policy in deploy/ has the same limit for config.
const (
	settingsLimit = 64 << 10
	templateLimit = 128 << 10
	specLimit     = 384 << 10
)

// ValidateSize rejects the parts of a spec that are too large, unless they were already as large in the last accepted
// spec.
func (s Spec) ValidateSize(running Spec) field.ErrorList {
	root := field.NewPath("spec")
	for _, part := range []struct {
		path      *field.Path
		size, had int
		limit     int
	}{
		{root.Child("config"), encodedSize(s.Config), encodedSize(running.Config), settingsLimit},
		{root.Child("modules"), encodedSize(s.Modules), encodedSize(running.Modules), settingsLimit},
		{root.Child("podTemplate"), encodedSize(s.PodTemplate), encodedSize(running.PodTemplate), templateLimit},
		{root.Child("sentinel"), encodedSize(s.Sentinel), encodedSize(running.Sentinel), templateLimit},
	} {
		if part.size > max(part.limit, part.had) {
			return field.ErrorList{tooLarge(part.path, part.size, part.limit)}
		}
	}
	if size := encodedSize(s); size > specLimit && encodedSize(running) <= specLimit {
		return field.ErrorList{tooLarge(root, size, specLimit)}
	}
	return nil
}

func tooLarge(path *field.Path, size, limit int) *field.Error {
	return field.Forbidden(path, fmt.Sprintf("is too large, at %d KiB of at most %d KiB: shorten it, or mount long text from a ConfigMap", size>>10, limit>>10))
}

func encodedSize[T any](value T) int {
	encoded, _ := json.Marshal(value) // Only malformed raw JSON fails, and the API server stores none.
	return len(encoded)
}
