package framework

import (
	"errors"
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// Instance is a Valkey resource and what the operator made of it.
type Instance struct {
	NS   *Namespace
	Name string

	// These follow from the spec at creation. Change keeps the first two up to date.
	secure         bool
	tlsPort        int64
	ipv6           bool
	SharedSentinel string

	// Identity is the client certificate to present, if not one that the operator issued.
	Identity KeyPair
}

// NewInstance returns a Ready instance in a namespace of its own.
func NewInstance(t testing.TB, spec ...string) *Instance {
	t.Helper()
	in := NewNamespace(t).CreateInstance(t, "cache", spec...)
	in.AwaitReady(t)
	return in
}

// CreateInstance creates a Valkey from the spec fragments, and does not wait for it.
func (ns *Namespace) CreateInstance(t testing.TB, name string, spec ...string) *Instance {
	t.Helper()
	Require(t, ns.Create(t, Valkeys, name, spec...))
	return ns.instanceWith(name, MergeYAML(t, spec...))
}

// Instance returns a Valkey that something else has created, such as a guide.
func (ns *Namespace) Instance(t testing.TB, name string) *Instance {
	t.Helper()
	fields, _, _ := unstructured.NestedMap(Must(ns.Get(Valkeys, name))(t).Object, "spec")
	return ns.instanceWith(name, fields)
}

func (ns *Namespace) instanceWith(name string, fields map[string]any) *Instance {
	family, _, _ := unstructured.NestedString(fields, "access", "ipFamily")
	shared, _, _ := unstructured.NestedString(fields, "sentinel", "sharedName")
	in := &Instance{NS: ns, Name: name, ipv6: family == "IPv6", SharedSentinel: shared}
	in.noteTLS(fields)
	return in
}

func (in *Instance) noteTLS(fields map[string]any) {
	port, _, _ := unstructured.NestedNumberAsFloat64(fields, "tls", "port")
	in.secure, in.tlsPort = fields["tls"] != nil, int64(port)
}

// port returns where the instance has what is usually at ServerPort or SentinelPort.
func (in *Instance) port(usual string) string {
	switch {
	case in.tlsPort == 0:
		return usual
	case usual == SentinelPort:
		return fmt.Sprint(in.tlsPort + 20000)
	}
	return fmt.Sprint(in.tlsPort)
}

// Plain returns the instance as a client without TLS sees it.
func (in *Instance) Plain() *Instance {
	plain := *in
	plain.secure, plain.tlsPort = false, 0
	return &plain
}

// Get reads the resource.
func (in *Instance) Get(t testing.TB) *v1alpha1.Valkey {
	t.Helper()
	return Must(in.NS.site.valkeeper().ValkeeperV1alpha1().Valkeys(in.NS.Name).Get(ctx, in.Name, metav1.GetOptions{}))(t)
}

// Arch returns the architecture in the current spec.
func (in *Instance) Arch(t testing.TB) v1alpha1.Arch {
	t.Helper()
	return in.Get(t).Spec.Arch
}

// Edit merges the fragments into the spec, and does not wait.
func (in *Instance) Edit(t testing.TB, spec ...string) {
	t.Helper()
	Require(t, in.NS.EditSpec(t, Valkeys, in.Name, spec...))
}

// Change edits the spec and waits until the edit has been carried out.
func (in *Instance) Change(t testing.TB, spec ...string) {
	t.Helper()
	in.Edit(t, spec...)
	in.AwaitReady(t)
	now := in.NS.Instance(t, in.Name)
	in.secure, in.tlsPort = now.secure, now.tlsPort
}

// EraseStatus removes the whole status.
func (in *Instance) EraseStatus(t testing.TB) {
	t.Helper()
	Require(t, in.NS.Patch(t, Valkeys, in.Name, "status: null", "status"))
}

// AwaitStatus waits for a status that reflects the present spec and passes the check.
func (in *Instance) AwaitStatus(t testing.TB, what string, check func(v1alpha1.ValkeyStatus) error) v1alpha1.ValkeyStatus {
	t.Helper()
	var status v1alpha1.ValkeyStatus
	Eventually(t, in.Name+" "+what, func() error {
		valkey := in.Get(t)
		status = valkey.Status
		if err := errors.Join(upToDate(valkey), check(status)); err != nil {
			return fmt.Errorf("%w (%s: %s)", err, status.Phase, status.Message)
		}
		return nil
	})
	return status
}

// AwaitReady waits until the status is Ready for the current spec.
func (in *Instance) AwaitReady(t testing.TB) v1alpha1.ValkeyStatus {
	t.Helper()
	return in.AwaitStatus(t, "to be Ready", IsReady)
}

// AwaitPhase waits until the status has that phase for the current spec.
func (in *Instance) AwaitPhase(t testing.TB, phase v1alpha1.Phase) {
	t.Helper()
	in.AwaitStatus(t, "to be "+string(phase), func(status v1alpha1.ValkeyStatus) error { return Equal("the phase", status.Phase, phase) })
}

// AwaitStalled waits for Stalled with that reason, and with a message that matches the pattern.
func (in *Instance) AwaitStalled(t testing.TB, reason, pattern string) {
	t.Helper()
	in.AwaitStatus(t, "to be Stalled", func(status v1alpha1.ValkeyStatus) error {
		stalled := Condition(status.Conditions, v1alpha1.ConditionStalled)
		return errors.Join(
			Equal("Stalled", stalled.Status, metav1.ConditionTrue),
			Equal("its reason", stalled.Reason, reason),
			Matches("its message", stalled.Message, pattern))
	})
}

// AwaitUnready waits until Ready is False, with a message that matches the pattern.
func (in *Instance) AwaitUnready(t testing.TB, pattern string) {
	t.Helper()
	in.AwaitStatus(t, "to say why it is not Ready", func(status v1alpha1.ValkeyStatus) error {
		return errors.Join(IsUnready(status), Matches("the message", status.Message, pattern))
	})
}

func upToDate(valkey *v1alpha1.Valkey) error {
	return Equal("the observed generation", valkey.Status.ObservedGeneration, valkey.Generation)
}

// IsReady passes if the Ready condition is True.
func IsReady(status v1alpha1.ValkeyStatus) error {
	return Equal("Ready", Condition(status.Conditions, v1alpha1.ConditionReady).Status, metav1.ConditionTrue)
}

// IsUnready passes if the Ready condition is False. An absent condition does not pass.
func IsUnready(status v1alpha1.ValkeyStatus) error {
	return Equal("Ready", Condition(status.Conditions, v1alpha1.ConditionReady).Status, metav1.ConditionFalse)
}

// Condition finds a condition by its type. A missing one has the status "absent".
func Condition(conditions []metav1.Condition, name string) metav1.Condition {
	if found := meta.FindStatusCondition(conditions, name); found != nil {
		return *found
	}
	return metav1.Condition{Status: "absent"}
}

// Shard returns the pods of a shard as the status lists them, waiting if it names no primary.
func (in *Instance) Shard(t testing.TB, shard int32) (primary string, replicas []string) {
	t.Helper()
	Eventually(t, fmt.Sprintf("a primary of shard %d of %s", shard, in.Name), func() error {
		primary, replicas = "", nil
		members := in.Get(t).Status.Members
		for _, member := range members {
			switch {
			case member.Shard != shard:
			case member.Role == v1alpha1.RolePrimary:
				primary = member.Pod
			default:
				replicas = append(replicas, member.Pod)
			}
		}
		if primary == "" {
			return fmt.Errorf("the members are %+v", members)
		}
		return nil
	})
	return primary, replicas
}

// Primary returns the primary's pod, waiting if the shard has none.
func (in *Instance) Primary(t testing.TB, shard int32) string {
	t.Helper()
	primary, _ := in.Shard(t, shard)
	return primary
}

// Replica returns the pod of the shard's first replica.
func (in *Instance) Replica(t testing.TB, shard int32) string {
	t.Helper()
	_, replicas := in.Shard(t, shard)
	if len(replicas) == 0 {
		t.Fatalf("shard %d of %s has no replica", shard, in.Name)
	}
	return replicas[0]
}

// Primaries returns the pods that the status lists as primaries.
func (in *Instance) Primaries(t testing.TB) []string {
	t.Helper()
	var names []string
	for _, member := range in.Get(t).Status.Members {
		if member.Role == v1alpha1.RolePrimary {
			names = append(names, member.Pod)
		}
	}
	return names
}

// Promote hands the primary role to the pod, if it does not have it.
func (in *Instance) Promote(t testing.TB, pod string) {
	t.Helper()
	in.NS.Annotate(t, Pods, pod, v1alpha1.AnnotationPromote, "true")
	in.AwaitStatus(t, "to promote "+pod, func(status v1alpha1.ValkeyStatus) error {
		var role v1alpha1.Role
		for _, member := range status.Members {
			if member.Pod == pod {
				role = member.Role
			}
		}
		return errors.Join(Equal("its role", role, v1alpha1.RolePrimary), in.NS.HasAnnotation(Pods, pod, v1alpha1.AnnotationPromote, false))
	})
	in.AwaitWhole(t)
}

// AcceptDataLoss gives up on the lost copy of the first shard, and waits until the request has been carried out.
func (in *Instance) AcceptDataLoss(t testing.TB) {
	t.Helper()
	in.NS.Annotate(t, Valkeys, in.Name, v1alpha1.AnnotationAcceptDataLoss, "0")
	in.AwaitWhole(t)
	Eventually(t, "the annotation to be removed", func() error {
		return in.NS.HasAnnotation(Valkeys, in.Name, v1alpha1.AnnotationAcceptDataLoss, false)
	})
}

// MemberNames returns the pods that the status lists.
func (in *Instance) MemberNames(t testing.TB) []string {
	t.Helper()
	var names []string
	for _, member := range in.Get(t).Status.Members {
		names = append(names, member.Pod)
	}
	return names
}

// DeleteInstance waits until the instance is gone with all that it made, volumes aside.
func DeleteInstance(t *testing.T, in *Instance) {
	t.Helper()
	in.NS.Delete(t, Valkeys, in.Name)
	in.NS.AwaitAbsent(t, Valkeys, in.Name)
	for _, k := range []Kind{StatefulSets, Services, Budgets, ConfigMaps, Pods} {
		Eventually(t, "each "+k.Name+" to go", func() error {
			for _, object := range in.NS.List(t, k) {
				if object.GetLabels()[v1alpha1.LabelInstance] == in.Name {
					return fmt.Errorf("%s is left", object.GetName())
				}
			}
			return nil
		})
	}
}
