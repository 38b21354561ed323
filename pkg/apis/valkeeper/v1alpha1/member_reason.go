package v1alpha1

import "slices"

// MemberReason says in one word why a member is not ready. Later releases may add reasons.
type MemberReason string

// The reasons that waiting is unlikely to cure.
const (
	MemberNodeLost     MemberReason = "NodeLost"
	MemberPodFailed    MemberReason = "PodFailed"
	MemberServerFailed MemberReason = "ServerFailed"
	MemberUnresponsive MemberReason = "Unresponsive"
	MemberBusyTooLong  MemberReason = "BusyTooLong"
	MemberCannotSave   MemberReason = "CannotSave"
	MemberAgentProblem MemberReason = "AgentProblem"
	MemberDowngrade    MemberReason = "Downgrade"
	MemberSyncFailed   MemberReason = "SyncFailed"
)

// The reasons that usually pass by themselves.
const (
	MemberPodMissing       MemberReason = "PodMissing"
	MemberPodStarting      MemberReason = "PodStarting"
	MemberPodStopping      MemberReason = "PodStopping"
	MemberAgentUnreachable MemberReason = "AgentUnreachable"
	MemberLoading          MemberReason = "Loading"
	MemberServerStopped    MemberReason = "ServerStopped"
	MemberNoPrimary        MemberReason = "NoPrimary"
	MemberFenced           MemberReason = "Fenced"
	MemberWritesPaused     MemberReason = "WritesPaused"
	MemberSyncing          MemberReason = "Syncing"
	MemberConfiguring      MemberReason = "Configuring"
	MemberNotRouted        MemberReason = "NotRouted"
	MemberPeersDisagree    MemberReason = "PeersDisagree"
)

// IsFailure reports whether the reason is one that waiting is unlikely to cure.
func (r MemberReason) IsFailure() bool {
	return slices.Contains([]MemberReason{
		MemberNodeLost, MemberPodFailed, MemberServerFailed, MemberUnresponsive, MemberBusyTooLong, MemberCannotSave,
		MemberAgentProblem, MemberDowngrade, MemberSyncFailed,
	}, r)
}
