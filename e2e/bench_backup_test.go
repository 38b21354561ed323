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

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

// jobFigures is the last line that a Job logs.
type jobFigures struct {
	Seconds         float64
	PeakMemoryBytes float64
}

// followJob reads the log of the instance's next Job while it runs, because the Job is deleted when it ends.
// A Job that only looks at a backup is passed over.
func followJob(b *testing.B, in *fw.Instance, verb string) (figures jobFigures) {
	b.Helper()
	var name string
	fw.Eventually(b, "a Job to run", func() error {
		for _, pod := range in.JobPods(b) {
			if pod.Status.Phase == corev1.PodRunning && strings.Contains(fmt.Sprint(pod.Spec.Containers[0].Env), `"verb":"`+verb+`"`) {
				name = pod.Name
				return nil
			}
		}
		return errors.New("none does")
	})
	log := fw.Must(fw.Kubectl("logs", "--follow", "--namespace", in.NS.Name, name))(b)
	lines := strings.Split(strings.TrimSpace(log), "\n")
	if err := json.Unmarshal([]byte(lines[len(lines)-1]), &figures); err != nil || figures.PeakMemoryBytes == 0 {
		b.Fatalf("the log of %s does not end with its figures:\n%s", name, log)
	}
	return figures
}

var loadTimeInLog = regexp.MustCompile(`DB loaded from disk: ([\d.]+) seconds`)

// bareLoad has the member save its data, and returns how long a second server beside it takes to load that file.
func bareLoad(b *testing.B, in *fw.Instance, pod string) time.Duration {
	b.Helper()
	admin := in.Admin(b)
	fw.Require(b, in.Answers(b, admin, pod, "BGSAVE", "started"))
	fw.Eventually(b, "the snapshot", func() error {
		return in.Answers(b, admin, pod, "INFO persistence", `(?s)rdb_bgsave_in_progress:0.*rdb_last_bgsave_status:ok`)
	})
	option := func(name string) string { return fw.Must(in.Ask(b, admin, pod, "CONFIG", "GET", name))(b)[1] }
	log := fw.Must(in.Shell(pod, fmt.Sprintf(`cd %s
valkey-server --port 0 --unixsocket bare.sock --save '' --dbfilename %s | while read -r line; do
  echo "$line"
  case $line in *'Ready to accept'*) valkey-cli -s bare.sock SHUTDOWN NOSAVE;; esac
done`, option("dir"), option("dbfilename"))))(b)
	match := loadTimeInLog.FindStringSubmatch(log)
	if match == nil {
		b.Fatalf("the server loaded nothing:\n%s", log)
		return 0
	}
	return fw.Must(time.ParseDuration(match[1] + "s"))(b)
}

// BenchmarkBackup moves a million values of 1,000 bytes, which compress to half, out of one member and into another.
func BenchmarkBackup(b *testing.B) { fw.Repeat(b, measureBackup) }

func measureBackup(b *testing.B) {
	settle(b)
	ns := fw.NewNamespace(b)
	store := ns.NewBucket(b)
	var source *fw.Instance
	creation := fw.Timed(func() {
		source = ns.CreateInstance(b, "source", fw.OnePod, store.BackupSpec())
		source.AwaitReady(b)
	})
	source.AwaitWhole(b)
	// Each part is written and read within the time that one call may take.
	var parts []fw.Bulk
	for i := range 4 {
		parts = append(parts, source.WriteBulk(b, fmt.Sprintf("%d:", i), 250))
	}
	pod := source.Primary(b, 0)
	bareSync := fw.Must(fw.Call[time.Duration](ns.Client(b), wire.PathSync, fw.Must(source.Direct(source.Admin(b), pod, fw.ServerPort))(b)))(b)

	var (
		made            fw.Backup
		saving, loading jobFigures
	)
	whole := fw.Timed(func() {
		made = source.CreateBackup(b, "first")
		saving = followJob(b, source, "save")
		made.AwaitCompleted(b)
	})
	transfer := time.Duration(saving.Seconds * float64(time.Second))
	against := func(name string, result, floor time.Duration, floorName string) {
		name += ", against " + floorName
		fw.Record(fw.Measurement{Name: name, Result: result, Target: floor * 3 / 2, Floor: floor})
	}
	against("1 GB: backup, apply to Completed", whole, bareSync, "a bare SYNC")
	against("1 GB: backup, the Job's own time", transfer, bareSync, "a bare SYNC")

	load := bareLoad(b, source, pod)
	ns.Delete(b, fw.Valkeys, source.Name)
	ns.AwaitAbsent(b, fw.Pods, pod)
	var restored *fw.Instance
	against("1 GB: restore, apply to Ready", fw.Timed(func() {
		restored = ns.CreateInstance(b, "restored", fw.OnePod, made.RestoreSpec())
		loading = followJob(b, restored, "restore")
		restored.AwaitReady(b)
	}), creation+load, "creation and load")
	b.Logf("%d bytes stored; creation took %s, a bare load %s, and the restore's Job %.1fs", made.Get(b).Status.Size, creation, load, loading.Seconds)

	fw.RecordAmount(fw.Amount{Name: "1 GB: memory of the backup's Job", Unit: fw.InMiB, Result: saving.PeakMemoryBytes / miB, Target: 100})
	fw.RecordAmount(fw.Amount{Name: "1 GB: memory of the restore's Job", Unit: fw.InMiB, Result: loading.PeakMemoryBytes / miB, Target: 100})
	for _, part := range parts {
		part.ExpectIn(b, restored)
	}
}
