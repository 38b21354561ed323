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
)

// growthLimit is how many times as long ten times the work may take.
const growthLimit = 12

// scaled holds what was measured at the smaller size, which sets the target at the larger.
type scaled map[string]float64

func (s scaled) record(name, size string, a amount, allowed func(small float64) float64) {
	small, isLarger := s[name]
	if a.name, a.target = fmt.Sprintf("%s: %s", size, name), a.result; isLarger {
		a.target, a.floor = allowed(small), small
	}
	s[name] = a.result
	recordAmount(a)
}

func (s scaled) time(name, size string, took time.Duration) {
	s.record(name, size, amount{unit: inSeconds, result: took.Seconds()}, func(small float64) float64 { return growthLimit * small })
}

func (s scaled) memory(name, size string, mebibytes float64) {
	// Two runs of the same program differ by up to about this many MiB.
	const noise = 2
	s.record(name, size, amount{unit: inMiB, result: mebibytes}, func(small float64) float64 { return small + noise })
}

func (in *instance) hungriestAgentMiB(b *testing.B) (most float64) {
	b.Helper()
	for _, usage := range in.agentUsages(b) {
		most = max(most, usage.resident/miB)
	}
	return most
}

func cpuLimit(limit string) string {
	return "resources: {requests: {cpu: 10m, memory: 64Mi}, limits: {cpu: " + limit + ", memory: 2Gi}}"
}

// BenchmarkScaleKeys takes a cluster with small keys through each kind of long work.
func BenchmarkScaleKeys(b *testing.B) {
	defer func(before time.Duration) { patience = before }(patience)
	patience = 20 * time.Minute
	results := scaled{}
	for _, millions := range []int{1, 10} {
		size := fmt.Sprintf("%d million keys", millions)
		b.Run(size, func(b *testing.B) {
			settle(b)
			leader, ns := restartOperator(b, 0), newNamespace(b)
			in := ns.createInstance(b, "cache", "arch: cluster", cpuLimit("1"), ns.newBucket(b).backupSpec())
			// Each part is written and read within the time that one call may take.
			var parts []dataset
			for i := range 2 * millions {
				parts = append(parts, dataset{in: in, prefix: fmt.Sprint(i, ":"), count: 500_000}.write(b))
			}
			reshard := func(name, spec string, stallTarget time.Duration) {
				var took time.Duration
				progress := in.undisturbed(b, func() { took = timed(func() { in.change(b, spec) }) })
				results.time(name, size, took)
				record(measurement{name: size + ": stall, " + name, result: progress.LongestStall, target: stallTarget})
			}
			roll := func(name string, in *instance) {
				m, _ := timeChange(b, in, measurement{}, restartSpec())
				results.time(name, size, m.result)
			}

			in.change(b, cpuLimit("200m"))
			reshard("3 to 4 shards with 200m of CPU", "shards: 4", time.Second)
			in.change(b, cpuLimit("1"))
			results.memory("agent memory", size, in.hungriestAgentMiB(b))
			before := in.incarnations(b)
			m, progress := timeChange(b, in, measurement{}, "shards: 3")
			require(b, in.notRestartedSince(b, before, in.memberNames(b)...))
			results.time("4 to 3 shards", size, m.result)
			record(measurement{name: size + ": stall, 4 to 3 shards", result: progress.LongestStall, target: time.Second / 2})
			roll("roll without storage", in)

			var made backup
			results.time("backup", size, timed(func() {
				made = in.createBackup(b, "first")
				made.awaitCompleted(b)
			}))
			ns.delete(b, valkeys, in.name)
			ns.awaitAbsent(b, pods, "cache-0-0")
			results.time("restore", size, timed(func() {
				in = ns.createInstance(b, "restored", "arch: cluster", cpuLimit("1"), withStorage, made.restoreSpec())
				in.awaitReady(b)
			}))
			roll("roll with storage", in)
			results.memory("operator memory", size, operatorMiB(b, leader))
			for _, part := range parts {
				part.in = in
				part.verify(b)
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
			leader, in := restartOperator(b, 0), newInstance(b, "arch: cluster")
			results.time("all Ready", size, timed(func() {
				for i := range users {
					in.createUser(b, fmt.Sprint("user-", i))
				}
				require(b, equal("the number of users that failed", len(in.ns.awaitAllUsers(b, users)), 0))
			}))
			who := user{ns: in.ns, name: "user-0"}.awaitReady(b)
			record(measurement{name: size + ": one revoked", target: 3 * time.Second, result: timed(func() {
				in.ns.delete(b, valkeyUsers, "user-0")
				in.awaitAll(b, who, "PING", wrongPassword)
			})})
			b.Logf("%s: the operator takes %.1f MiB, and an agent %.1f MiB", size, operatorMiB(b, leader), in.hungriestAgentMiB(b))
			in.ns.startDeletion(b)
			b.Logf("%s: deleted in %s", size, timed(func() { in.ns.awaitDeletion(b) }))
		})
	}
}

// BenchmarkScaleBesideLargeSecrets has 100 MB in the annotation that kubectl apply writes, which a list of metadata includes.
func BenchmarkScaleBesideLargeSecrets(b *testing.B) {
	const count, size, target = 500, 200_000, 60
	settle(b)
	ns, running := newNamespace(b), restartOperator(b, 0)
	var group errgroup.Group
	group.SetLimit(4)
	for i := range count {
		group.Go(func() error {
			_, err := kube.CoreV1().Secrets(ns.name).Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
				Name: fmt.Sprint("unrelated-", i), Annotations: map[string]string{corev1.LastAppliedConfigAnnotation: strings.Repeat("x", size)},
			}}, metav1.CreateOptions{})
			return err
		})
	}
	require(b, group.Wait())
	recordAmount(amount{name: "100 MB of other Secrets: operator's peak memory as they come", unit: inMiB, result: peakMiB(b, running), target: target})
	recordAmount(amount{name: "100 MB of other Secrets: operator's peak memory at start", unit: inMiB, result: peakMiB(b, restartOperator(b, 0)), target: target})
}

var peakInStatus = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// peakMiB returns the most resident memory that the operator has had. The nodes' processes are those of this machine.
func peakMiB(b *testing.B, leader *corev1.Pod) float64 {
	b.Helper()
	for _, dir := range must(filepath.Glob("/proc/[0-9]*"))(b) {
		if environment, _ := os.ReadFile(dir + "/environ"); bytes.Contains(environment, []byte("POD_NAME="+leader.Name+"\x00")) {
			peak := peakInStatus.FindSubmatch(must(os.ReadFile(dir + "/status"))(b))[1]
			return must(strconv.ParseFloat(string(peak), 64))(b) * kiB / miB
		}
	}
	b.Fatalf("no process is of the pod %s", leader.Name)
	return 0
}
