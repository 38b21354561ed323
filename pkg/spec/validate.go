package spec

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// Validate returns what is wrong with a spec, apart from its pod templates, which only rendering can validate. It repeats
// the rules of the CRD that protect data, since a CRD can be older than its operator. previous is the spec that was
// last applied, if any.
func (s Spec) Validate(previous *Spec) field.ErrorList {
	_, errs := s.Settings()
	_, sentinelErrs := s.SentinelOptions()
	errs = append(errs, sentinelErrs...)
	forbid := func(when bool, name, why string) {
		if when {
			errs = append(errs, field.Forbidden(field.NewPath("spec", name), why))
		}
	}
	forbid(s.ShardCount() < 1 && !s.SentinelsOnly, "shards", "must be at least 3")
	access, pods := s.Reach(), s.ShardCount()*s.ShardSize()+s.SentinelCount()
	forbid(len(access.NodePorts) > 0 && len(access.NodePorts) < pods, "access.nodePorts", fmt.Sprintf("too few: list %d ports, one for each pod, or none", pods))
	forbid(access.ServiceType == corev1.ServiceTypeLoadBalancer && access.Hostname != "" && pods > 1 && !strings.Contains(access.Hostname, "{pod}"),
		"access.hostname", "each pod has a load balancer of its own: put {pod} in the name")
	forbid(s.ShardSize() < 1 || s.Arch == api.ArchFailover && s.ShardSize() < 2, "replicasPerShard", "is too low for this architecture")
	forbid(s.Timeout() < time.Second, "failureTimeout", "must be at least 1s")
	forbid(s.BusyTimeout != nil && s.BusyTimeout.Duration < time.Second, "busyTimeout", "must be at least 1s")
	forbid(s.Stopped && !s.Persistent(), "stopped", "stopping an instance without storage would lose its data: remove it")
	if _, err := s.Schedule(); err != nil {
		errs = append(errs, field.Invalid(field.NewPath("spec", "backup", "schedule"), s.Backups().Schedule,
			fmt.Sprintf(`%v: write five cron fields, such as "0 3 * * *", or a word such as @daily`, err)))
	}
	forbid(s.RestoreFrom != nil && s.RestoreFrom.BackupName == "" && s.RestoreFrom.S3 == nil, "restoreFrom", "set either backupName, or s3 with path or paths")
	forbid(s.IsCluster() && !s.Fencing.Enabled(), "fencing", "a cluster always fences itself: remove fencing")
	errs = slices.Concat(errs, s.ValidateCommon(), s.validateMemoryLimits(), s.validateSource(), s.validateTLS(), s.validateWindow(), s.validateAutoscaling())
	if previous != nil {
		bothWatched := s.Arch == api.ArchFailover && previous.Arch == api.ArchFailover
		forbid(bothWatched && s.Sentinels().GroupName != previous.Sentinels().GroupName, "sentinel.groupName",
			"cannot change while Sentinels watch the instance: convert to arch: replica, wait until that is Ready, and then convert back")
		forbid(s.IsCluster() != previous.IsCluster(), "arch",
			"cannot change to or from cluster: set it back, and create a new instance whose spec.source.instanceName names this one")
		forbid(s.SentinelsOnly && (s.TLS == nil) != (previous.TLS == nil), "tls", "cannot be added or removed: set it back")
	}
	return errs
}

// ValidateCommon returns what is wrong with commonLabels and commonAnnotations.
func (s Spec) ValidateCommon() field.ErrorList {
	const owned = "Valkeeper or Kubernetes sets this itself: remove it"
	labels, annotations := field.NewPath("spec", "commonLabels"), field.NewPath("spec", "commonAnnotations")
	errs := append(metavalidation.ValidateLabels(s.CommonLabels, labels), apivalidation.ValidateAnnotations(s.CommonAnnotations, annotations)...)
	for key := range s.CommonLabels {
		if ownedLabel.MatchString(key) {
			errs = append(errs, field.Forbidden(labels.Key(key), owned))
		}
	}
	for key := range s.CommonAnnotations {
		if strings.HasPrefix(key, api.GroupName+"/") {
			errs = append(errs, field.Forbidden(annotations.Key(key), owned))
		}
	}
	slices.SortFunc(errs, func(a, b *field.Error) int { return strings.Compare(a.Error(), b.Error()) })
	return errs
}

// validateMemoryLimits finds a limit such as 512m, which is half a byte. No container has ever started with one.
func (s Spec) validateMemoryLimits() (errs field.ErrorList) {
	const implausible = 1 << 10
	root := field.NewPath("spec")
	sentinels := root.Child("sentinel")
	if s.SentinelsOnly {
		sentinels = root
	}
	check := func(path *field.Path, resources corev1.ResourceRequirements) {
		if limit := resources.Limits.Memory(); limit.Sign() > 0 && limit.Value() < implausible {
			errs = append(errs, field.Invalid(path.Child("resources", "limits", "memory"), limit.String(), fmt.Sprintf(
				"is less than a kilobyte, since m means thousandths of a byte: if that is a typo for %dMi, write that", limit.MilliValue())))
		}
	}
	check(root, s.Resources)
	if s.SentinelCount() > 0 {
		check(sentinels, s.Sentinels().Resources)
	}
	if s.HasExporter() {
		check(root.Child("metrics"), s.Metrics.Resources)
	}
	return errs
}
