package wire

import "valkeeper.dev/valkeeper/pkg/protocol"

// StandIn asks the client to answer the operator for a pod that does not run.
type StandIn struct {
	Pod, Version string
	// Bundle is the one that the pod would mount.
	Bundle protocol.Bundle
}
