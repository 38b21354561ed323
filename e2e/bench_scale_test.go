package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fw "valkeeper.dev/valkeeper/e2e/framework"
)

// growthLimit is how many times as long ten times the work may take.
const growthLimit = 12

// scaled holds what was measured at the smaller size, which sets the target at the larger.
type scaled map[string]float64

func (s scaled) record(name, size string, a fw.Amount, allowed func(small float64) float64) {
	small, isLarger := s[name]
	if a.Name, a.Target = fmt.Sprintf("%s: %s", size, name), a.Result; isLarger {
		a.Target, a.Floor = allowed(small), small
	}
	s[name] = a.Result
	fw.RecordAmount(a)
}

func (s scaled) time(name, size string, took time.Duration) {
	s.record(name, size, fw.Amount{Unit: fw.InSeconds, Result: took.Seconds()}, func(small float64) float64 { return growthLimit * small })
}

func (s scaled) memory(name, size string, mebibytes float64) {
	// Two runs of the same program differ by up to about this many MiB.
	const noise = 2
	s.record(name, size, fw.Amount{Unit: fw.InMiB, Result: mebibytes}, func(small float64) float64 { return small + noise })
}

func hungriestAgentMiB(b *testing.B, in *fw.Instance) (most float64) {
	b.Helper()
	for _, usage := range agentUsages(b, in) {
		most = max(most, usage.resident/miB)
	}
	return most
}

func cpuLimit(limit string) string {
	return "resources: {requests: {cpu: 10m, memory: 64Mi}, limits: {cpu: " + limit + ", memory: 2Gi}}"
}

// BenchmarkScaleKeys takes a cluster with small keys through each kind of long work.
func BenchmarkScaleKeys(b *testing.B) {
	defer func(before time.Duration) { fw.Patience = before }(fw.Patience)
	fw.Patience = 20 * time.Minute
	results := scaled{}
	for _, millions := range []int{1, 10} {
		size := fmt.Sprintf("%d million keys", millions)
		b.Run(size, func(b *testing.B) {
			settle(b)
			leader, ns := restartOperator(b, 0), fw.NewNamespace(b)
			in := ns.CreateInstance(b, "cache", "arch: cluster", cpuLimit("1"), ns.NewBucket(b).BackupSpec())
			// Each part is written and read within the time that one call may take.
			var parts []fw.Dataset
			for i := range 2 * millions {
				parts = append(parts, fw.Dataset{Instance: in, Prefix: fmt.Sprint(i, ":"), Count: 500_000}.Write(b))
			}
			reshard := func(name, spec string, stallTarget time.Duration) {
				var took time.Duration
				progress := in.Undisturbed(b, func() { took = fw.Timed(func() { in.Change(b, spec) }) })
				results.time(name, size, took)
				fw.Record(fw.Measurement{Name: size + ": stall, " + name, Result: progress.LongestStall, Target: stallTarget})
			}
			roll := func(name string, in *fw.Instance) {
				m, _ := timeChange(b, in, fw.Measurement{}, fw.RestartSpec())
				results.time(name, size, m.Result)
			}

			in.Change(b, cpuLimit("200m"))
			reshard("3 to 4 shards with 200m of CPU", "shards: 4", time.Second)
			in.Change(b, cpuLimit("1"))
			results.memory("agent memory", size, hungriestAgentMiB(b, in))
			before := in.Incarnations(b)
			m, progress := timeChange(b, in, fw.Measurement{}, "shards: 3")
			fw.Require(b, in.NotRestartedSince(b, before, in.MemberNames(b)...))
			results.time("4 to 3 shards", size, m.Result)
			fw.Record(fw.Measurement{Name: size + ": stall, 4 to 3 shards", Result: progress.LongestStall, Target: time.Second / 2})
			roll("roll without storage", in)

			var made fw.Backup
			results.time("backup", size, fw.Timed(func() {
				made = in.CreateBackup(b, "first")
				made.AwaitCompleted(b)
			}))
			ns.Delete(b, fw.Valkeys, in.Name)
			ns.AwaitAbsent(b, fw.Pods, "cache-0-0")
			results.time("restore", size, fw.Timed(func() {
				in = ns.CreateInstance(b, "restored", "arch: cluster", cpuLimit("1"), fw.WithStorage, made.RestoreSpec())
				in.AwaitReady(b)
			}))
			roll("roll with storage", in)
			results.memory("operator memory", size, operatorMiB(b, leader))
			for _, part := range parts {
				part.Instance = in
				part.Verify(b)
			}
		})
	}
}

func BenchmarkScaleUsers(b *testing.B) {
	results := scaled{}
	for _, users := range []int{200, 2000} {
		size := fmt.Sprintf("%d users", users)
		b.Run(size, func(b *testing.B) {
			settle(b)
			leader, in := restartOperator(b, 0), fw.NewInstance(b, "arch: cluster")
			results.time("all Ready", size, fw.Timed(func() {
				for i := range users {
					in.CreateUser(b, fmt.Sprint("user-", i))
				}
				fw.Require(b, fw.Equal("the number of users that failed", len(in.NS.AwaitAllUsers(b, users)), 0))
			}))
			who := fw.User{NS: in.NS, Name: "user-0"}.AwaitReady(b)
			fw.Record(fw.Measurement{Name: size + ": one revoked", Target: 3 * time.Second, Result: fw.Timed(func() {
				in.NS.Delete(b, fw.ValkeyUsers, "user-0")
				in.AwaitAll(b, who, "PING", fw.WrongPassword)
			})})
			b.Logf("%s: the operator takes %.1f MiB, and an agent %.1f MiB", size, operatorMiB(b, leader), hungriestAgentMiB(b, in))
			in.NS.StartDeletion(b)
			b.Logf("%s: deleted in %s", size, fw.Timed(func() { in.NS.AwaitDeletion(b) }))
		})
	}
}

// BenchmarkScaleBesideLargeSecrets has 100 MB in the annotation that kubectl apply writes, which a list of metadata includes.
func BenchmarkScaleBesideLargeSecrets(b *testing.B) {
	const count, size, target = 500, 200_000, 60
	settle(b)
	ns, running := fw.NewNamespace(b), restartOperator(b, 0)
	var group errgroup.Group
	group.SetLimit(4)
	for i := range count {
		group.Go(func() error {
			_, err := fw.Kube.CoreV1().Secrets(ns.Name).Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
				Name: fmt.Sprint("unrelated-", i), Annotations: map[string]string{corev1.LastAppliedConfigAnnotation: strings.Repeat("x", size)},
			}}, metav1.CreateOptions{})
			return err
		})
	}
	fw.Require(b, group.Wait())
	fw.RecordAmount(fw.Amount{Name: "100 MB of other Secrets: operator's peak memory as they come", Unit: fw.InMiB, Result: peakMiB(b, running), Target: target})
	fw.RecordAmount(fw.Amount{Name: "100 MB of other Secrets: operator's peak memory at start", Unit: fw.InMiB, Result: peakMiB(b, restartOperator(b, 0)), Target: target})
}

var peakInStatus = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// peakMiB returns the most resident memory that the operator has had. The nodes' processes are those of this machine.
func peakMiB(b *testing.B, leader *corev1.Pod) float64 {
	b.Helper()
	for _, dir := range fw.Must(filepath.Glob("/proc/[0-9]*"))(b) {
		if environment, _ := os.ReadFile(dir + "/environ"); bytes.Contains(environment, []byte("POD_NAME="+leader.Name+"\x00")) {
			peak := peakInStatus.FindSubmatch(fw.Must(os.ReadFile(dir + "/status"))(b))[1]
			return fw.Must(strconv.ParseFloat(string(peak), 64))(b) * kiB / miB
		}
	}
	b.Fatalf("no process is of the pod %s", leader.Name)
	return 0
}
