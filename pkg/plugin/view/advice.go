package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/names"
)

// Problem is something that is not as it should be, and what to do about it.
type Problem struct {
	// Reason is that of the Stalled condition, or another word that scripts can match.
	Reason string `json:"reason"`
	Cause  string `json:"cause"`
	Next   string `json:"next"`
	// Command helps with Next, and changes nothing that cannot be changed back.
	Command string `json:"command,omitempty"`
}

// remedy is a next step. In its command, {name} is the instance and {pod} the member at fault.
type remedy struct{ next, command string }

const (
	edit        = "kubectl edit vk {name}"
	describePod = "kubectl describe pod {pod}"
	podLog      = "kubectl logs {pod}"
	events      = "kubectl events --for vk/{name}"
	watch       = "kubectl valkey status {name} --watch"
	followerLog = "kubectl logs deployment/{follower}"
)

var stallRemedies = map[string]remedy{
	api.ReasonInvalidSpec:   {"Correct that field. Meanwhile the instance keeps its last good spec, if it had one.", edit},
	api.ReasonInvalidConfig: {"Correct or remove that option. Meanwhile the servers keep the options that they have.", edit},
	api.ReasonNameConflict:  {"Delete the object that has the name, or create this instance under another name.", ""},
	api.ReasonRefused: {
		"Remove what makes Kubernetes refuse, such as a quota, a policy or a taken port. The operator tries again by itself.", events},
	api.ReasonMemberFailed: {
		"Revert the last change to the spec. If a volume is full, raise spec.storage.size.", describePod},
	api.ReasonDowngrade:      {"Set spec.image back to the version that wrote the data.", edit},
	api.ReasonDataDoesNotFit: {"Keep more shards or memory, or delete keys. The change goes on once the data fits.", edit},
	api.ReasonWaitingForCopy: {
		"Bring that member's node or volume back. Only if it is gone for good, set the annotation, which gives up its data and cannot be undone.",
		describePod},
	api.ReasonVolumeResize: {"Set allowVolumeExpansion on the storage class of the claims.", "kubectl get pvc -l " + api.LabelInstance + "={name}"},
	api.ReasonClusterIPMismatch: {
		"Set spec.access.clusterIP to the Service's IP, remove the field, or delete the Service so that it is made anew.",
		"kubectl get service {name}"},
	api.ReasonInvalidCertificate: {
		"Put a valid certificate, key and CA in the Secret. For spec.tls.issuerRef, check cert-manager and the issuer.", events},
	api.ReasonUnsupported:     {"Change the spec to a combination that works.", edit},
	api.ReasonSentinelMissing: {"Create that ValkeySentinel, or correct spec.sentinel.sharedName.", "kubectl get vks"},
	api.ReasonRetainedData:    {"Create the instance with the architecture that wrote the volumes, or delete the claims.", "kubectl get pvc -l " + api.LabelInstance + "={name}"},
	api.ReasonNodeLost:        {"Bring the node back. If it is off for good, follow the message.", "kubectl get nodes"},
	api.ReasonSyncFailed:      {"Put right what the server complains of. The replica keeps trying.", events},
	api.ReasonHandoverFailed:  {"Find out what slows the replica, or delete its pod. The primary serves meanwhile.", events},
	api.ReasonNoProgress:      {"Read the Events and the log of the pod that the message names.", events},
	api.ReasonKeyTooBig:       {"Split or delete the key that the message names, or raise the option that it names. The move then goes on.", events},
	api.ReasonRestoreFailed: {
		"Put right the backup, the way to its bucket or spec.restoreFrom. Clients stay out until a restore has succeeded.", events},
	api.ReasonSourceRefused: {"Correct spec.source or its Secrets, or give the source's account what it lacks. The follower keeps trying.", followerLog},
	api.ReasonSourceChanged: {
		"The instance keeps its data. Bring the right source back, or force a cutover. Only to replace the data, set the annotation, which cannot be undone.",
		followerLog},
	api.ReasonInstanceHasData: {"Remove spec.source to keep this instance's data. Only to replace the data, set the annotation, which cannot be undone.", edit},
	api.ReasonCutoverBlocked:  {"Put right what the message names, or remove spec.source.cutover to go on following.", followerLog},
}

var unknownStall = remedy{"A person has to act. This reason is newer than the plugin, so read the instance's Events.", events}

// memberRemedies are in the order of what to look at first.
var memberRemedies = []struct {
	state State
	cause string
	remedy
}{
	{Unschedulable, "no node can take the pod", remedy{
		"Add a node or free one, or relax spec.resources, spec.spread or spec.podTemplate. Check that its claim is bound.", describePod}},
	{NoImage, "an image cannot be pulled", remedy{"Correct spec.image or spec.imagePullSecrets, which must cover the operator's image too.", describePod}},
	{Crashing, "a container keeps ending", remedy{"See why it ended. For OOMKilled, raise the memory limit in spec.resources.", describePod}},
	{Failed, "the server cannot start", remedy{"Read the server's complaint, and correct spec.config, spec.modules or spec.image.", podLog}},
	{CannotSave, "the server cannot save", remedy{"Its volume may be full: raise spec.storage.size.", podLog}},
	{Unresponsive, "the server does not answer", remedy{"Look for a slow command or script, or a lack of CPU or memory.", podLog}},
	{Silent, "the agent does not answer", remedy{"Check the pod's node, and any NetworkPolicy between the members.", describePod}},
	{Fenced, "the primary refuses writes", remedy{"It takes them again once it hears all its replicas, or else its Sentinels or the operator.", watch}},
	{Missing, "the pod does not exist", remedy{"If that lasts, its StatefulSet's Events say why.", "kubectl describe statefulset {set}"}},
}

// patienceWithOperator is how long a new instance may go without a status before that is a problem.
const patienceWithOperator = 10 * time.Second

// Stall returns the problem of an instance that is Stalled on its present spec.
func Stall(valkey *api.Valkey, flags string) (Problem, bool) {
	facts := Facts{Valkey: valkey, Flags: flags}
	return adviser{Build(facts), facts}.stall()
}

type adviser struct {
	status Status
	facts  Facts
}

func diagnose(status Status, facts Facts) []Problem {
	a := adviser{status, facts}
	problems := []Problem{}
	if problem, found := a.instance(); found {
		problems = append(problems, problem)
	}
	if status.Paused {
		problems = append(problems, a.problem("Paused", "the operator repairs and changes nothing while spec.paused is set", "",
			remedy{"Resume it when you are done.", "kubectl valkey resume {name}"}))
	}
	if skipped := meta.FindStatusCondition(status.Conditions, api.ConditionRestoreSkipped); skipped != nil {
		problems = append(problems, a.problem(api.ConditionRestoreSkipped, skipped.Message, "", remedy{
			"The instance serves the data that it had, not that of the backup. To keep it so, remove spec.restoreFrom.",
			"kubectl get pvc -l " + api.LabelInstance + "={name}",
		}))
	}
	for _, user := range facts.Users {
		review := meta.FindStatusCondition(user.Status.Conditions, api.ConditionRulesNeedReview)
		switch edit := "kubectl edit vku " + user.Name; {
		case user.Status.Phase == api.UserFailed:
			problems = append(problems, a.problem("UserFailed", "user "+user.Name+": "+user.Status.Message, "",
				remedy{"Correct the ValkeyUser or its password Secret.", edit}))
		case review != nil:
			problems = append(problems, a.problem(api.ConditionRulesNeedReview, "user "+user.Name+": "+review.Message, "",
				remedy{"The account works as declared. Correct its rules if that is not what you meant.", edit}))
		}
	}
	if status.Backup.Failing() {
		failure := status.Backup.LastFailure
		problems = append(problems, a.problem("BackupFailed", "the latest backup, "+failure.Name+", failed: "+failure.Message, "",
			remedy{"Remove the cause, then make another.", "kubectl valkey backup {name}"}))
	}
	return problems
}

func (a adviser) instance() (Problem, bool) {
	s, valkey := a.status, a.facts.Valkey
	if valkey.DeletionTimestamp != nil {
		return a.problem("Deleting", "the instance is being deleted, and waits for "+strings.Join(valkey.Finalizers, ", "), "", remedy{
			"A running operator finishes that. If it has been uninstalled, take its finalizers off with release.", "kubectl valkey release --dry-run",
		}), true
	}
	justCreated := s.Phase == "" && a.facts.Now.Sub(valkey.CreationTimestamp.Time) <= patienceWithOperator
	if s.ObservedGeneration < s.Generation && !justCreated {
		problem := a.problem("NotObserved", "no operator has seen the present spec, so the phase and conditions may be old", "",
			remedy{next: "If that lasts, check that an operator runs and watches this namespace."})
		problem.Command = "kubectl get pods -A -l " + names.OperatorSelector + " " + a.facts.Flags
		return problem, true
	}
	if problem, stalled := a.stall(); stalled {
		return problem, true
	}
	if s.Phase == api.PhaseStopped {
		return a.problem("Stopped", "spec.stopped is set, so there are volumes but no pods", "", remedy{"Start it when it is needed.", "kubectl valkey start {name}"}), true
	}
	if problem, found := a.member(); found {
		return problem, true
	}
	if problem, found := a.source(); found {
		return problem, true
	}
	switch s.Phase {
	case api.PhaseDegraded:
		return a.problem(string(s.Phase), s.Message, a.suspect(), remedy{
			"The operator repairs this by itself, unless it is paused. If it lasts, look at the pod and its node.", describePod}), true
	case api.PhasePending:
		return a.problem(string(s.Phase), s.Message, "", remedy{"Provide what it waits for. It then goes on by itself.", events}), true
	}
	return Problem{}, false
}

func (a adviser) stall() (Problem, bool) {
	s := a.status
	if s.ObservedGeneration < s.Generation || !meta.IsStatusConditionTrue(s.Conditions, api.ConditionStalled) {
		return Problem{}, false
	}
	stalled := meta.FindStatusCondition(s.Conditions, api.ConditionStalled)
	return a.problem(stalled.Reason, stalled.Message, a.suspect(), cmp.Or(stallRemedies[stalled.Reason], unknownStall)), true
}

// member finds the member whose problem is most likely the cause of the others'.
func (a adviser) member() (Problem, bool) {
	planned := a.status.Phase == api.PhaseInitializing || a.status.Phase == api.PhaseUpdating
	for _, known := range memberRemedies {
		if planned && !needsPerson(known.state) {
			continue // Every start and every roll passes through these.
		}
		for _, member := range a.status.Members() {
			if member.State != known.state {
				continue
			}
			cause := member.Pod + ": " + cmp.Or(member.Message, known.cause)
			return a.problem("MemberUnhealthy", cause, member.Pod, known.remedy), true
		}
	}
	return Problem{}, false
}

func needsPerson(state State) bool {
	return slices.Contains([]State{Unschedulable, NoImage, Crashing, Failed, CannotSave, Unresponsive}, state)
}

// suspect returns the pod to look at first: one that the operator reports as failing, or else one that seems to need a
// person, or else one that is not ready. It is "" if all are ready.
func (a adviser) suspect() string {
	members := a.status.Members()
	for _, suspicious := range []func(Member) bool{
		func(m Member) bool { return m.Reason.IsFailure() },
		func(m Member) bool { return needsPerson(m.State) },
		func(m Member) bool { return m.State != Ready && m.Reason != api.MemberNoPrimary },
		func(m Member) bool { return m.State != Ready },
	} {
		if i := slices.IndexFunc(members, suspicious); i >= 0 {
			return members[i].Pod
		}
	}
	return ""
}

func (a adviser) problem(reason, cause, pod string, r remedy) Problem {
	if pod == "" && strings.Contains(r.command, "{pod}") {
		r.command = events
	}
	set := pod
	if ordinal, ok := names.Ordinal(pod); ok {
		set = strings.TrimSuffix(pod, fmt.Sprint("-", ordinal))
	}
	if r.command != "" {
		filled := strings.NewReplacer("{name}", a.status.Name, "{pod}", pod, "{set}", set, "{follower}", names.Follower(a.status.Name))
		r.command = filled.Replace(r.command) + " " + a.facts.Flags
	}
	return Problem{Reason: reason, Cause: cause, Next: r.next, Command: r.command}
}
