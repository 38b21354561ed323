package metrics

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// Instance is what there is to tell of one Valkey. Metrics only read it.
type Instance struct {
	Namespace, Name string
	Arch            api.Arch
	Status          api.ValkeyStatus
	// CertificateExpiry is zero without TLS.
	CertificateExpiry time.Time
	// Scheduled is true if it has a backup schedule.
	Scheduled bool
	Created   time.Time
}

// The values of the label `kind`.
const (
	kindFailover = "failover"
	kindHandover = "handover"
)

var (
	phases = []api.Phase{
		api.PhasePending, api.PhaseInitializing, api.PhaseReady, api.PhaseUpdating, api.PhaseDegraded, api.PhaseStopped, api.PhaseDeleting,
	}
	conditions = []string{api.ConditionReady, api.ConditionAvailable, api.ConditionReconciling, api.ConditionStalled}

	leaderDesc = prometheus.NewDesc("valkeeper_leader", "1 in the operator that does the work, 0 in one that stands by.", nil, nil)

	infoDesc      = describe("info", "Always 1. The labels tell the architecture and the oldest member's Valkey version.", "arch", "version")
	createdDesc   = describe("created_timestamp_seconds", "When the instance was created.")
	phaseDesc     = describe("phase", "1 for the instance's phase, 0 for the others.", "phase")
	conditionDesc = describe("condition", "1 while the condition is True, otherwise 0.", "condition")
	stallDesc     = describe("stall_info", "1, and present only while the instance is Stalled. The label tells why.", "reason")
	waitingDesc   = describe("change_scheduled", "1, and present only while all that is left of a change waits for a set time.")

	readyDesc     = describe("ready_members", "Data members that are up, configured and in sync.")
	desiredDesc   = describe("desired_members", "Data members that the spec asks for.")
	changesDesc   = describe("primary_changes_total", "New primaries since this operator started: by failover, or by planned handover.", "kind")
	expiryDesc    = describe("certificate_expiry_timestamp_seconds", "When the servers' certificate expires. Absent without TLS.")
	scheduledDesc = describe("backup_scheduled", "1 if the instance has a backup schedule, otherwise 0.")
	successDesc   = describe("backup_last_success_timestamp_seconds", "When a backup last completed. Absent if none has.")
	failureDesc   = describe("backup_last_failure_timestamp_seconds", "When a backup last failed. Absent if none has.")
)

// describe avoids the labels `namespace` and `instance`, which Prometheus gives to the operator's own pod.
func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("valkeeper_instance_"+name, help, append([]string{"valkey_namespace", "valkey"}, labels...), nil)
}

// instances makes its series anew for each scrape. So none outlives its instance, and between scrapes an instance costs
// two numbers at most.
type instances struct {
	source         atomic.Pointer[func() []Instance]
	changeDuration *prometheus.HistogramVec

	mu      sync.Mutex
	changes map[types.NamespacedName]primaryChanges
}

type primaryChanges struct{ failovers, handovers int }

func newInstances(factory promauto.Factory) *instances {
	duration := factory.NewHistogramVec(prometheus.HistogramOpts{
		Name: "valkeeper_primary_change_duration_seconds", Help: "How long failovers and handovers took, of those that the operator saw begin.",
		Buckets: []float64{.05, .1, .25, .5, 1, 2, 3, 4, 5, 7.5, 10, 15, 30, 60, 300},
	}, []string{"kind"})
	duration.WithLabelValues(kindFailover)
	duration.WithLabelValues(kindHandover)
	return &instances{changeDuration: duration, changes: map[types.NamespacedName]primaryChanges{}}
}

// Observe has each scrape ask source for the instances, until stop is called. Only the leader calls it, so no instance
// is reported twice.
func (m *Metrics) Observe(source func() []Instance) (stop func()) {
	m.instances.source.Store(&source)
	return func() { m.instances.source.CompareAndSwap(&source, nil) }
}

// PrimaryChanged counts a shard's new primary: a handover if it was planned, or else a failover. took is zero if unknown.
func (m *Metrics) PrimaryChanged(namespace, name string, planned bool, took time.Duration) {
	c, key := m.instances, types.NamespacedName{Namespace: namespace, Name: name}
	c.mu.Lock()
	defer c.mu.Unlock()
	changes, kind := c.changes[key], kindFailover
	if planned {
		kind = kindHandover
		changes.handovers++
	} else {
		changes.failovers++
	}
	c.changes[key] = changes
	if took > 0 {
		c.changeDuration.WithLabelValues(kind).Observe(took.Seconds())
	}
}

// Forget drops the counts of a deleted instance, so that a new one of its name starts from zero.
func (m *Metrics) Forget(namespace, name string) {
	m.instances.mu.Lock()
	defer m.instances.mu.Unlock()
	delete(m.instances.changes, types.NamespacedName{Namespace: namespace, Name: name})
}

func (c *instances) changesOf(instance Instance) primaryChanges {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.changes[types.NamespacedName{Namespace: instance.Namespace, Name: instance.Name}]
}

func (c *instances) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		leaderDesc, infoDesc, createdDesc, phaseDesc, conditionDesc, stallDesc, waitingDesc, readyDesc, desiredDesc, changesDesc,
		expiryDesc, scheduledDesc, successDesc, failureDesc,
		sourceStateDesc, lagBytesDesc, lagSecondsDesc, copiedKeysDesc, totalKeysDesc,
	} {
		out <- desc
	}
}

func (c *instances) Collect(out chan<- prometheus.Metric) {
	source := c.source.Load()
	out <- prometheus.MustNewConstMetric(leaderDesc, prometheus.GaugeValue, oneIf(source != nil))
	if source == nil {
		return
	}
	for _, instance := range (*source)() {
		s := series{out: out, Instance: instance}
		s.health()
		s.dates()
		s.source()
		changes := c.changesOf(instance)
		s.add(changesDesc, prometheus.CounterValue, float64(changes.failovers), kindFailover)
		s.add(changesDesc, prometheus.CounterValue, float64(changes.handovers), kindHandover)
	}
}

// series writes those of one instance.
type series struct {
	Instance
	out chan<- prometheus.Metric
}

func (s series) health() {
	s.gauge(infoDesc, 1, string(cmp.Or(s.Arch, api.ArchReplica)), s.Status.Version)
	for _, phase := range phases {
		s.gauge(phaseDesc, oneIf(phase == cmp.Or(s.Status.Phase, api.PhasePending)), string(phase))
	}
	for _, condition := range conditions {
		s.gauge(conditionDesc, oneIf(meta.IsStatusConditionTrue(s.Status.Conditions, condition)), condition)
	}
	if meta.IsStatusConditionTrue(s.Status.Conditions, api.ConditionStalled) {
		s.gauge(stallDesc, 1, meta.FindStatusCondition(s.Status.Conditions, api.ConditionStalled).Reason)
	}
	if ready := meta.FindStatusCondition(s.Status.Conditions, api.ConditionReady); ready != nil && ready.Reason == api.ReasonScheduled {
		s.gauge(waitingDesc, 1)
	}

	s.gauge(readyDesc, float64(s.Status.ReadyMembers))
	s.gauge(desiredDesc, float64(s.Status.DesiredMembers))
}

func (s series) dates() {
	s.timestamp(createdDesc, s.Created)
	s.timestamp(expiryDesc, s.CertificateExpiry)
	s.gauge(scheduledDesc, oneIf(s.Scheduled))
	if backup := s.Status.Backup; backup != nil {
		if backup.LastSuccess != nil {
			s.timestamp(successDesc, backup.LastSuccess.Time.Time)
		}
		if backup.LastFailure != nil {
			s.timestamp(failureDesc, backup.LastFailure.Time.Time)
		}
	}
}

// timestamp leaves out what has not happened: zero would read as 1970, and set off every alert on age.
func (s series) timestamp(desc *prometheus.Desc, at time.Time) {
	if !at.IsZero() {
		s.gauge(desc, float64(at.Unix()))
	}
}

func (s series) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	s.add(desc, prometheus.GaugeValue, value, labels...)
}

func (s series) add(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) {
	metric, err := prometheus.NewConstMetric(desc, kind, value, append([]string{s.Namespace, s.Name}, labels...)...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	s.out <- metric
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
