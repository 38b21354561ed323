package framework

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// The kinds that backups use.
var (
	ValkeyBackups = NewKind("ValkeyBackup", "valkeeper.dev", "v1alpha1", "valkeybackups")
	Jobs          = NewKind("Job", "batch", "v1", "jobs")
)

// Backup is a ValkeyBackup resource.
type Backup struct {
	NS   *Namespace
	Name string
}

// CreateBackup creates a ValkeyBackup of the instance, and does not wait for it.
func (in *Instance) CreateBackup(t testing.TB, name string, spec ...string) Backup {
	t.Helper()
	Require(t, in.NS.Create(t, ValkeyBackups, name, append([]string{"instanceName: " + in.Name}, spec...)...))
	return Backup{NS: in.NS, Name: name}
}

// Get reads the resource.
func (b Backup) Get(t testing.TB) *v1alpha1.ValkeyBackup {
	t.Helper()
	return Must(b.NS.site.valkeeper().ValkeeperV1alpha1().ValkeyBackups(b.NS.Name).Get(ctx, b.Name, metav1.GetOptions{}))(t)
}

// RestoreSpec is the fragment of an instance's spec that restores this backup by its name.
func (b Backup) RestoreSpec() string { return "restoreFrom: {backupName: " + b.Name + "}" }

// Await waits for the phase, with a message that matches the pattern. Any other final phase fails the test at once.
func (b Backup) Await(t testing.TB, phase v1alpha1.BackupPhase, pattern string) (status v1alpha1.ValkeyBackupStatus) {
	t.Helper()
	Eventually(t, fmt.Sprintf("backup %s to be %s", b.Name, phase), func() error {
		status = b.Get(t).Status
		err := errors.Join(Equal("the phase", status.Phase, phase), Matches("the message", status.Message, pattern))
		if err != nil {
			err = fmt.Errorf("backup %s: %w (%s)", b.Name, err, status.Message)
		}
		if status.Finished() {
			Require(t, err)
		}
		return err
	})
	return status
}

// AwaitCompleted waits for the phase Completed.
func (b Backup) AwaitCompleted(t testing.TB) v1alpha1.ValkeyBackupStatus {
	t.Helper()
	return b.Await(t, v1alpha1.BackupCompleted, "")
}

// Remove deletes the resource and waits until it is gone.
func (b Backup) Remove(t testing.TB) {
	t.Helper()
	b.NS.Delete(t, ValkeyBackups, b.Name)
	b.NS.AwaitAbsent(t, ValkeyBackups, b.Name)
}

// JobPods returns the pods of the instance's Jobs.
func (in *Instance) JobPods(t testing.TB) []corev1.Pod {
	t.Helper()
	return slices.DeleteFunc(in.Pods(t), func(pod corev1.Pod) bool { return pod.Labels[v1alpha1.LabelComponent] != "backup" })
}

// ServerPods returns the pods of the members and the Sentinels.
func (in *Instance) ServerPods(t testing.TB) []corev1.Pod {
	t.Helper()
	return slices.DeleteFunc(in.Pods(t), func(pod corev1.Pod) bool { return pod.Labels[v1alpha1.LabelComponent] == "backup" })
}

// ExpectRefused shows that a restore is refused before any server has been started.
func (in *Instance) ExpectRefused(t testing.TB, pattern string) {
	t.Helper()
	in.AwaitStalled(t, v1alpha1.ReasonRestoreFailed, pattern)
	Require(t, errors.Join(
		Equal("the phase of "+in.Name, in.Get(t).Status.Phase, v1alpha1.PhasePending),
		Equal("the number of its servers", len(in.ServerPods(t)), 0)))
}

// ExpectFailedLoad shows that a restore has stopped with its members closed.
func (in *Instance) ExpectFailedLoad(t testing.TB, pattern string) {
	t.Helper()
	in.AwaitStatus(t, "to end its restore", func(status v1alpha1.ValkeyStatus) error {
		if IsReady(status) == nil {
			t.Fatalf("%s is Ready", in.Name)
		}
		return Equal("the reason", Condition(status.Conditions, v1alpha1.ConditionStalled).Reason, v1alpha1.ReasonRestoreFailed)
	})
	in.AwaitStalled(t, v1alpha1.ReasonRestoreFailed, pattern)
	Require(t, errors.Join(Equal("the phase of "+in.Name, in.Get(t).Status.Phase, v1alpha1.PhaseInitializing), in.IsClosed(t)))
}

// IsClosed passes if the default user gets in on no member.
func (in *Instance) IsClosed(t testing.TB) error {
	t.Helper()
	who := in.DefaultLogin(t)
	var errs []error
	for _, pod := range in.ServerPods(t) {
		if pod.Status.PodIP == "" || pod.Labels[v1alpha1.LabelShard] == "" {
			continue
		}
		words, err := in.Ask(t, who, pod.Name, "DBSIZE")
		if err == nil {
			errs = append(errs, fmt.Errorf("%s lets the default user in, and shows %v keys", pod.Name, words))
		} else if errors.As(err, new(serverError)) {
			errs = append(errs, Matches("the answer of "+pod.Name, err.Error(), WrongPassword+"|refused|reset|EOF|timeout|no route"))
		} else if _, gone := in.Direct(who, pod.Name, ServerPort); gone == nil {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
