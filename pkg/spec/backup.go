package spec

import (
	"cmp"
	"strconv"
	_ "time/tzdata" // For CRON_TZ: the image has no zone files.

	"github.com/robfig/cron/v3"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/backup/task"
)

// Backups returns the backup settings, which may be all empty.
func (s Spec) Backups() api.Backup { return ptr.Deref(s.Backup, api.Backup{}) }

// Keep returns how many completed scheduled backups stay.
func (s Spec) Keep() int { return max(int(ptr.Deref(s.Backups().Keep, 7)), 1) }

// Schedule returns when backups are due, or nil for never.
func (s Spec) Schedule() (cron.Schedule, error) { return parseSchedule(s.Backups().Schedule) }

// RestoreTemplate returns the patch for the pods of a restore's Jobs, or nil.
func (s Spec) RestoreTemplate() *runtime.RawExtension {
	if s.RestoreFrom == nil {
		return nil
	}
	return cmp.Or(s.RestoreFrom.PodTemplate, s.Backups().PodTemplate)
}

// RestoreDigest is a hash of the fields that decide what a restore loads, and whether it can succeed.
func (s Spec) RestoreDigest() string {
	volumeSize := ptr.Deref(s.Storage, api.Storage{}).Size
	return Digest([]string{
		Digest(s.RestoreFrom), Digest(s.RestoreTemplate()), Digest(s.ServerShape().Stamp()), Digest(s.Config), Digest(s.Modules),
		strconv.Itoa(s.ShardCount()), strconv.Itoa(s.ShardSize()), volumeSize.String(),
	})
}

// Databases returns how many databases a server has.
func (s Spec) Databases() int {
	option, standard := "databases", 16
	if s.IsCluster() {
		option, standard = "cluster-databases", 1
	}
	set, _ := strconv.Atoi(s.Option(option)) // One that is not set reads as zero.
	return cmp.Or(set, standard)
}

// URL names a place in a bucket for people.
func URL(location api.Location) string {
	return task.URL(location.S3.Bucket, task.Key(location.S3.Prefix, location.Path))
}
