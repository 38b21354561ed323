package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

// jobFigures is the last line that a Job logs.
type jobFigures struct {
	Seconds         float64
	PeakMemoryBytes float64
}

// followJob reads the log of the instance's next Job while it runs, because the Job is deleted when it ends.
// A Job that only looks at a backup is passed over.
func followJob(b *testing.B, in *instance, verb string) (figures jobFigures) {
	b.Helper()
	var name string
	eventually(b, "a Job to run", func() error {
		for _, pod := range in.jobPods(b) {
			if pod.Status.Phase == corev1.PodRunning && strings.Contains(fmt.Sprint(pod.Spec.Containers[0].Env), `"verb":"`+verb+`"`) {
				name = pod.Name
				return nil
			}
		}
		return errors.New("none does")
	})
	log := must(kubectl("logs", "--follow", "--namespace", in.ns.name, name))(b)
	lines := strings.Split(strings.TrimSpace(log), "\n")
	if err := json.Unmarshal([]byte(lines[len(lines)-1]), &figures); err != nil || figures.PeakMemoryBytes == 0 {
		b.Fatalf("the log of %s does not end with its figures:\n%s", name, log)
	}
	return figures
}

var loadTimeInLog = regexp.MustCompile(`DB loaded from disk: ([\d.]+) seconds`)

// bareLoad has the member save its data, and returns how long a second server beside it takes to load that file.
func bareLoad(b *testing.B, in *instance, pod string) time.Duration {
	b.Helper()
	admin := in.admin(b)
	require(b, in.answers(b, admin, pod, "BGSAVE", "started"))
	eventually(b, "the snapshot", func() error {
		return in.answers(b, admin, pod, "INFO persistence", `(?s)rdb_bgsave_in_progress:0.*rdb_last_bgsave_status:ok`)
	})
	option := func(name string) string { return must(in.ask(b, admin, pod, "CONFIG", "GET", name))(b)[1] }
	log := must(in.shell(pod, fmt.Sprintf(`cd %s
valkey-server --port 0 --unixsocket bare.sock --save '' --dbfilename %s | while read -r line; do
  echo "$line"
  case $line in *'Ready to accept'*) valkey-cli -s bare.sock SHUTDOWN NOSAVE;; esac
done`, option("dir"), option("dbfilename"))))(b)
	match := loadTimeInLog.FindStringSubmatch(log)
	if match == nil {
		b.Fatalf("the server loaded nothing:\n%s", log)
		return 0
	}
	return must(time.ParseDuration(match[1] + "s"))(b)
}

// BenchmarkBackup moves a million values of 1,000 bytes, which compress to half, out of one member and into another.
func BenchmarkBackup(b *testing.B) {
	settle(b)
	ns := newNamespace(b)
	store := ns.newBucket(b)
	var source *instance
	creation := timed(func() {
		source = ns.createInstance(b, "source", onePod, store.backupSpec())
		source.awaitReady(b)
	})
	source.awaitWhole(b)
	// Each part is written and read within the time that one call may take.
	var parts []bulk
	for i := range 4 {
		parts = append(parts, source.writeBulk(b, fmt.Sprintf("%d:", i), 250))
	}
	pod := source.primary(b, 0)
	bareSync := must(call[time.Duration](ns.client(b), wire.PathSync, must(source.direct(source.admin(b), pod, serverPort))(b)))(b)

	var (
		made            backup
		saving, loading jobFigures
	)
	whole := timed(func() {
		made = source.createBackup(b, "first")
		saving = followJob(b, source, "save")
		made.awaitCompleted(b)
	})
	transfer := time.Duration(saving.Seconds * float64(time.Second))
	against := func(name string, result, floor time.Duration, floorName string) {
		name = fmt.Sprintf("%s (%.1fx %s)", name, result.Seconds()/floor.Seconds(), floorName)
		record(measurement{name: name, result: result, target: floor * 3 / 2, floor: floor})
	}
	against("1 GB: backup, apply to Completed", whole, bareSync, "a bare SYNC")
	against("1 GB: backup, the Job's own time", transfer, bareSync, "a bare SYNC")

	load := bareLoad(b, source, pod)
	ns.delete(b, valkeys, source.name)
	ns.awaitAbsent(b, pods, pod)
	var restored *instance
	against("1 GB: restore, apply to Ready", timed(func() {
		restored = ns.createInstance(b, "restored", onePod, made.restoreSpec())
		loading = followJob(b, restored, "restore")
		restored.awaitReady(b)
	}), creation+load, "creation and load")
	b.Logf("%d bytes stored; creation took %s, a bare load %s, and the restore's Job %.1fs", made.get(b).Status.Size, creation, load, loading.Seconds)

	recordAmount(amount{name: "1 GB: memory of the backup's Job", unit: inMiB, result: saving.PeakMemoryBytes / miB, target: 100})
	recordAmount(amount{name: "1 GB: memory of the restore's Job", unit: inMiB, result: loading.PeakMemoryBytes / miB, target: 100})
	for _, part := range parts {
		part.expectIn(b, restored)
	}
}
