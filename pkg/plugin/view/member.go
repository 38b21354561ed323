package view

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
)

// Member is a data member or a Sentinel.
type Member struct {
	Pod      string      `json:"pod"`
	Role     api.Role    `json:"role,omitempty"`
	State    State       `json:"state"`
	Node     string      `json:"node,omitempty"`
	Zone     string      `json:"zone,omitempty"`
	Address  string      `json:"address,omitempty"`
	Version  string      `json:"version,omitempty"`
	Restarts int32       `json:"restarts"`
	Created  metav1.Time `json:"created,omitzero"`
	// Reason and Message are the operator's, for a data member that is not ready. An older operator gives none.
	Reason  api.MemberReason `json:"reason,omitempty"`
	Message string           `json:"message,omitempty"`
	// Live is nil unless the member's server has just answered.
	Live *Live `json:"live,omitempty"`
}

// Live is what a server holds now. Sizes are in bytes.
type Live struct {
	Keys       int64 `json:"keys"`
	UsedMemory int64 `json:"usedMemory"`
	MaxMemory  int64 `json:"maxMemory,omitempty"`
	Offset     int64 `json:"offset"`
	// Lag is how far a replica is behind its primary, and nil unless the two are linked.
	Lag *int64 `json:"lag,omitempty"`
}

// State is how a member is doing, in a word.
type State string

// The states that pass by themselves.
const (
	Ready       State = "ready"
	Starting    State = "starting"
	Loading     State = "loading"
	Syncing     State = "syncing"
	Unready     State = "unready"
	Terminating State = "terminating"
	Missing     State = "missing"
)

// The states that may need a person.
const (
	Unschedulable State = "unschedulable"
	NoImage       State = "no-image"
	Crashing      State = "crashing"
	Failed        State = "failed"
	CannotSave    State = "cannot-save"
	Unresponsive  State = "unresponsive"
	Silent        State = "silent"
	Fenced        State = "fenced"
)

// evidence is what each source says of one member. Any of them may be missing, and the operator's may be old.
type evidence struct {
	name     string
	reported *api.MemberStatus
	pod      *corev1.Pod
	report   *protocol.Report
	// queried is true when the agent was asked for its report.
	queried bool
}

func evidenceOf(facts Facts) []evidence {
	byName := map[string]evidence{}
	for _, member := range facts.Valkey.Status.Members {
		byName[member.Pod] = evidence{name: member.Pod, reported: &member}
	}
	for _, pod := range facts.Pods {
		byName[pod.Name] = evidence{name: pod.Name, reported: byName[pod.Name].reported, pod: &pod}
	}
	for _, sighting := range facts.Sightings {
		if e, known := byName[sighting.Member]; known {
			e.report, e.queried = sighting.Report, true
			byName[e.name] = e
		}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b evidence) int { return cmp.Compare(a.name, b.name) })
}

func (e evidence) isSentinel() bool {
	return e.pod != nil && e.pod.Labels[api.LabelComponent] == api.ComponentSentinel
}

func (e evidence) shard() int {
	if e.reported != nil {
		return int(e.reported.Shard)
	}
	shard, _ := strconv.Atoi(e.pod.Labels[api.LabelShard]) // The operator wrote it.
	return shard
}

func (e evidence) slots() slots.Set {
	switch {
	case e.report != nil && e.report.Cluster != nil:
		return e.report.Cluster.Self.Slots
	case e.reported != nil:
		set, _ := slots.Parse(e.reported.Slots) // The operator wrote it.
		return set
	}
	return nil
}

func (e evidence) role() api.Role {
	switch {
	case e.isSentinel():
		return api.RoleSentinel
	case e.report != nil && e.report.Primary:
		return api.RolePrimary
	case e.report != nil && e.report.Following != "":
		return api.RoleReplica
	case e.report == nil && e.reported != nil:
		return e.reported.Role
	}
	return ""
}

func (e evidence) member(facts Facts) Member {
	member := Member{Pod: e.name, Role: e.role(), State: cmp.Or(e.podState(facts.PodsKnown), e.liveState(), e.lastState())}
	if e.reported != nil {
		member.Node, member.Address = e.reported.Node, e.reported.Address
		member.Reason, member.Message = e.reported.Reason, e.reported.Message
	}
	if e.pod != nil {
		member.Node, member.Created = e.pod.Spec.NodeName, e.pod.CreationTimestamp
		member.Restarts = e.server().RestartCount
	}
	if e.report != nil {
		member.Version = string(e.report.Version)
	}
	member.Zone = facts.Zones[member.Node]
	return member
}

func (e evidence) server() corev1.ContainerStatus {
	for _, status := range e.pod.Status.ContainerStatuses {
		if status.Name == names.ServerContainer {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

func (e evidence) podHas(condition corev1.PodConditionType, status corev1.ConditionStatus) bool {
	return slices.ContainsFunc(e.pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == condition && c.Status == status })
}

// podState is what Kubernetes finds wrong, or "".
func (e evidence) podState(podsKnown bool) State {
	switch {
	case !podsKnown:
		return ""
	case e.pod == nil:
		return Missing
	case e.pod.DeletionTimestamp != nil:
		return Terminating
	case e.podHas(corev1.PodScheduled, corev1.ConditionFalse):
		return Unschedulable
	}
	for _, status := range slices.Concat(e.pod.Status.InitContainerStatuses, e.pod.Status.ContainerStatuses) {
		if ended := status.State.Terminated; ended != nil && ended.ExitCode != 0 {
			return Crashing
		}
		if status.State.Waiting == nil {
			continue
		}
		switch status.State.Waiting.Reason {
		case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName":
			return NoImage
		case "CrashLoopBackOff", "CreateContainerConfigError", "CreateContainerError", "RunContainerError":
			return Crashing
		}
	}
	if e.server().State.Running == nil {
		return Starting
	}
	return ""
}

// liveStates are the words for what an agent's report can show.
var liveStates = map[api.MemberReason]State{
	api.MemberAgentUnreachable: Silent,
	api.MemberServerFailed:     Failed,
	api.MemberLoading:          Loading,
	api.MemberUnresponsive:     Unresponsive,
	api.MemberServerStopped:    Unresponsive,
	api.MemberCannotSave:       CannotSave,
	api.MemberFenced:           Fenced,
	api.MemberSyncing:          Syncing,
}

// liveState is what the member's own agent finds wrong, or "". The report is judged by the operator's own rules, which
// works while no operator runs.
func (e evidence) liveState() State {
	if !e.queried {
		return ""
	}
	for _, health := range plan.ReportHealth(e.report) {
		if state, named := liveStates[health.Reason]; named {
			return state
		}
	}
	return ""
}

// lastState is what the operator last reported. It lists no Sentinel, so that goes by its pod's readiness.
func (e evidence) lastState() State {
	readyMember := e.reported != nil && e.reported.Ready
	readySentinel := e.isSentinel() && e.podHas(corev1.PodReady, corev1.ConditionTrue)
	if readyMember || readySentinel {
		return Ready
	}
	return Unready
}
