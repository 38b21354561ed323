package lifecycle

import api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"

// Shown returns Initializing for a running instance that is still on its way into Ready, and otherwise the phase.
//
// Deprecated: Step says which effects are left, and an instance is in Transition.From until they are done.
func Shown(phase api.Phase, entering bool) api.Phase {
	if entering && Allowed(phase).Exposure == RouteToHealthy {
		return initializing
	}
	return phase
}
