package user

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
)

// warning names an Event about one of a user's Secrets.
type warning struct{ reason, secret string }

// warnOfSecrets makes an Event for each flaw in a user's Secrets that is not among the earlier ones, and returns those
// that exist now.
func warnOfSecrets(s store, f facts, earlier map[warning]bool) map[warning]bool {
	present := map[warning]bool{}
	for _, name := range f.declared.Newlines {
		w := warning{api.EventTrailingNewline, name}
		present[w] = true
		if !earlier[w] {
			s.warn(f.user, w.reason, fmt.Sprintf("the password in Secret %s ends in a line break; it works with and without it", name))
		}
	}
	for _, key := range secretsOf(f.user) {
		secret, exists := s.secret(key)
		deletionWaits := exists && secret.DeletionTimestamp != nil && kube.HasFinalizer(secret)
		if !deletionWaits {
			continue
		}
		w := warning{api.EventSecretHeld, key.Name}
		present[w] = true
		if !earlier[w] {
			message := fmt.Sprintf("Secret %s is held by ValkeyUser %s: drop it from spec.passwordSecrets, or delete the user", key.Name, f.user.Name)
			s.warn(f.user, w.reason, message)
			s.warn(&corev1.ObjectReference{APIVersion: "v1", Kind: "Secret", Namespace: key.Namespace, Name: key.Name, UID: secret.UID}, w.reason, message)
		}
	}
	return present
}
