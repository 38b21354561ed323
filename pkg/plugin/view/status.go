// Package view turns what is known about an instance into what the plugin shows. It is pure.
package view

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/pkg/agent/console/wire"
	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// Facts are what has been read. Only Valkey is needed.
type Facts struct {
	Valkey *api.Valkey
	// PodsKnown tells an instance without pods from one whose pods could not be listed.
	PodsKnown bool
	Pods      []corev1.Pod
	Users     []api.ValkeyUser
	Sightings []wire.Sighting
	// Zones is by node.
	Zones map[string]string
	// Notes say what could not be read.
	Notes []string
	// Flags go into every suggested command.
	Flags string
	Now   time.Time
}

// Status is an instance as the plugin shows it. Scripts read its JSON form, so fields are only ever added.
type Status struct {
	Name               string                 `json:"name"`
	Namespace          string                 `json:"namespace"`
	Time               metav1.Time            `json:"time"`
	Arch               api.Arch               `json:"arch"`
	Version            string                 `json:"version,omitempty"`
	TLS                bool                   `json:"tls"`
	Storage            string                 `json:"storage,omitempty"`
	Paused             bool                   `json:"paused"`
	Phase              api.Phase              `json:"phase,omitempty"`
	Message            string                 `json:"message,omitempty"`
	Generation         int64                  `json:"generation"`
	ObservedGeneration int64                  `json:"observedGeneration"`
	ReadyMembers       int32                  `json:"readyMembers"`
	DesiredMembers     int32                  `json:"desiredMembers"`
	Conditions         []metav1.Condition     `json:"conditions,omitempty"`
	Secret             string                 `json:"secret,omitempty"`
	Shards             []Shard                `json:"shards"`
	Sentinels          []Member               `json:"sentinels,omitempty"`
	SharedSentinels    string                 `json:"sharedSentinels,omitempty"`
	UnownedSlots       slots.Set              `json:"unownedSlots,omitempty"`
	Users              []User                 `json:"users"`
	Backup             *Backup                `json:"backup,omitempty"`
	Source             *Source                `json:"source,omitempty"`
	Changes            []api.ChangeStatus     `json:"changes,omitempty"`
	HeldUntil          *metav1.Time           `json:"heldUntil,omitempty"`
	Autoscaling        *api.AutoscalingStatus `json:"autoscaling,omitempty"`
	Plaintext          *Plaintext             `json:"plaintext,omitempty"`
	Problems           []Problem              `json:"problems"`
	Notes              []string               `json:"notes,omitempty"`
}

// Shard is a primary with its replicas.
type Shard struct {
	Index   int       `json:"index"`
	Slots   slots.Set `json:"slots,omitempty"`
	Members []Member  `json:"members"`
}

// User is a ValkeyUser.
type User struct {
	Name     string        `json:"name"`
	Username string        `json:"username"`
	Admin    bool          `json:"admin"`
	Phase    api.UserPhase `json:"phase,omitempty"`
	Message  string        `json:"message,omitempty"`
	Secret   string        `json:"secret,omitempty"`
}

// Backup is when backups are made, and how the last ones went.
type Backup struct {
	Schedule string `json:"schedule,omitempty"`
	api.BackupStatus
}

// Failing reports whether the latest backup failed.
func (b *Backup) Failing() bool {
	return b != nil && b.LastFailure != nil && (b.LastSuccess == nil || b.LastSuccess.Time.Before(&b.LastFailure.Time))
}

// Build joins the operator's report with what pods and members say themselves.
func Build(facts Facts) Status {
	valkey, reported := facts.Valkey, facts.Valkey.Status
	wanted := spec.Spec{ValkeySpec: valkey.Spec}.GrownTo(spec.SizeOf(reported.Autoscaling))
	status := Status{
		Name: valkey.Name, Namespace: valkey.Namespace, Time: metav1.NewTime(facts.Now),
		Arch: cmp.Or(wanted.Arch, api.ArchReplica), Version: reported.Version, TLS: wanted.TLS != nil, Paused: wanted.Paused,
		Phase: reported.Phase, Message: reported.Message, Conditions: reported.Conditions,
		Generation: valkey.Generation, ObservedGeneration: reported.ObservedGeneration,
		ReadyMembers: reported.ReadyMembers, DesiredMembers: reported.DesiredMembers,
		SharedSentinels: wanted.SharedSentinels(), Shards: []Shard{}, Users: []User{}, Backup: backupOf(valkey), Notes: facts.Notes,
		Source: sourceOf(valkey), Changes: reported.Changes, HeldUntil: reported.HeldUntil, Autoscaling: reported.Autoscaling,
		Plaintext: plaintextOf(facts),
	}
	if wanted.Storage != nil {
		status.Storage = wanted.Storage.Size.String()
	}
	if reported.Binding != nil {
		status.Secret = reported.Binding.Name
	}
	status.addMembers(evidenceOf(facts), facts, wanted.MaxMemory())
	for _, user := range facts.Users {
		shown := User{Name: user.Name, Username: user.Username(), Admin: user.Spec.Admin, Phase: user.Status.Phase, Message: user.Status.Message}
		if user.Status.Binding != nil {
			shown.Secret = user.Status.Binding.Name
		}
		status.Users = append(status.Users, shown)
	}
	status.Problems = diagnose(status, facts)
	return status
}

func backupOf(valkey *api.Valkey) *Backup {
	if valkey.Spec.Backup == nil && valkey.Status.Backup == nil {
		return nil
	}
	var backup Backup
	if valkey.Spec.Backup != nil {
		backup.Schedule = valkey.Spec.Backup.Schedule
	}
	if valkey.Status.Backup != nil {
		backup.BackupStatus = *valkey.Status.Backup
	}
	return &backup
}

func (s *Status) addMembers(all []evidence, facts Facts, maxMemory int64) {
	byShard := map[int][]evidence{}
	for _, e := range all {
		if e.isSentinel() {
			s.Sentinels = append(s.Sentinels, e.member(facts))
		} else {
			byShard[e.shard()] = append(byShard[e.shard()], e)
		}
	}
	var owned slots.Set
	for _, index := range slices.Sorted(maps.Keys(byShard)) {
		shard := buildShard(index, byShard[index], facts, maxMemory)
		s.Shards, owned = append(s.Shards, shard), owned.Union(shard.Slots)
	}
	// A cluster that is still forming owns nothing, which is not worth showing.
	if s.Arch == api.ArchCluster && len(owned) > 0 {
		s.UnownedSlots = slots.All().Without(owned)
	}
}

func buildShard(index int, all []evidence, facts Facts, maxMemory int64) Shard {
	shard := Shard{Index: index}
	reports := map[string]*protocol.Report{}
	for _, e := range all {
		reports[e.name] = e.report
	}
	for _, e := range all {
		member := e.member(facts)
		if e.report != nil && e.report.State == protocol.Running {
			gauges := e.report.Gauges
			member.Live = &Live{Keys: gauges.Keys, UsedMemory: gauges.UsedMemory, MaxMemory: maxMemory, Offset: gauges.Offset}
			if primary := reports[e.report.Following]; e.report.Linked && primary != nil && primary.Primary {
				// The two are read a moment apart, so a replica can seem to be ahead.
				member.Live.Lag = new(max(0, primary.Gauges.Offset-gauges.Offset))
			}
		}
		shard.Members, shard.Slots = append(shard.Members, member), shard.Slots.Union(e.slots())
	}
	return shard
}

// Members returns the data members, and then the Sentinels.
func (s Status) Members() []Member {
	var all []Member
	for _, shard := range s.Shards {
		all = append(all, shard.Members...)
	}
	return append(all, s.Sentinels...)
}

// WithoutGauges leaves out what changes all the time, so that two statuses differ only if something has happened.
func (s Status) WithoutGauges() Status {
	s.Time, s.Shards, s.Plaintext = metav1.Time{}, slices.Clone(s.Shards), nil
	for i := range s.Shards {
		s.Shards[i].Members = slices.Clone(s.Shards[i].Members)
		for j := range s.Shards[i].Members {
			s.Shards[i].Members[j].Live = nil
		}
	}
	if s.Source != nil {
		s.Source = new(*s.Source)
		s.Source.LagBytes, s.Source.LagSeconds, s.Source.CopiedKeys = 0, 0, 0
	}
	return s
}
