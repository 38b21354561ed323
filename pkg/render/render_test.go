package render

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

func instance(t *testing.T, text string) Instance {
	t.Helper()
	in := Instance{Namespace: "shop", Name: "cache", AgentImage: "valkeeper:1"}
	if err := yaml.UnmarshalStrict([]byte("{"+text+"}"), &in.Spec.ValkeySpec); err != nil {
		t.Fatal(err)
	}
	return in
}

func template(t *testing.T, in Instance, sentinel bool) corev1.PodTemplateSpec {
	t.Helper()
	sts, err := in.StatefulSet(Set{Sentinel: sentinel, Members: 2, Shape: in.Spec.ServerShape()})
	if err != nil {
		t.Fatal(err)
	}
	return sts.Spec.Template
}

func TestPodsAreRestricted(t *testing.T) {
	for _, sentinel := range []bool{false, true} {
		pod := template(t, instance(t, "arch: failover, storage: {}"), sentinel).Spec
		if s := pod.SecurityContext; *pod.AutomountServiceAccountToken || !*s.RunAsNonRoot || *s.RunAsUser == 0 || s.SeccompProfile.Type != corev1.SeccompProfileTypeRuntimeDefault {
			t.Errorf("the pod has a token or runs with %v", s)
		}
		for _, c := range slices.Concat(pod.InitContainers, pod.Containers) {
			if s := c.SecurityContext; *s.AllowPrivilegeEscalation || !*s.ReadOnlyRootFilesystem || !slices.Equal(s.Capabilities.Drop, []corev1.Capability{"ALL"}) || s.Capabilities.Add != nil {
				t.Errorf("%s runs with %v", c.Name, s)
			}
		}
		for _, volume := range pod.Volumes {
			if volume.EmptyDir == nil && volume.Secret == nil || volume.Name == names.DataVolume && !sentinel {
				t.Errorf("the pod has the volume %v", volume)
			}
		}
	}
}

func TestNewAgentImageKeepsTheStamp(t *testing.T) {
	in := instance(t, "resources: {limits: {memory: 1Gi}}")
	in.AgentImage = "valkeeper:2"
	if got := StampOf(template(t, in, false).Annotations); got != in.Spec.ServerShape().Stamp() {
		t.Errorf("the stamp is %+v", got)
	}
}

func TestWhatOutlivesAnInstanceIsNoGitOpsToolsToPrune(t *testing.T) {
	in := instance(t, "storage: {}, backup: {s3: {bucket: b}}")
	for kind, labels := range map[string]map[string]string{
		"claim":  in.Claim(Set{}, "cache-0-0").Labels,
		"backup": in.ScheduledBackup(time.Time{}).Labels,
	} {
		if labels["app.kubernetes.io/instance"] != "" || labels["valkeeper.dev/instance"] != "cache" {
			t.Errorf("a %s has the labels %v", kind, labels)
		}
	}
}

func TestPodTemplateAdds(t *testing.T) {
	pod := template(t, instance(t, `podTemplate: {metadata: {labels: {team: a}}, spec: {securityContext: {runAsUser: 1234}, containers: [`+
		`{name: sidecar, image: other}, {name: valkey, env: [{name: TZ, value: UTC}]}]}}`), false)
	if c := pod.Spec.Containers; pod.Labels["team"] != "a" || *pod.Spec.SecurityContext.RunAsUser != 1234 || len(c) != 2 || c[0].Name != names.ServerContainer || len(c[0].Env) != 5 {
		t.Errorf("the template is %v", pod)
	}
}

func TestPodTemplateIsRefused(t *testing.T) {
	server := func(fields string) string { return "spec: {containers: [{name: valkey, " + fields + "}]}" }
	for _, c := range [][2]string{
		{`metadata: {labels: {valkeeper.dev/role: primary}}`, "labels[valkeeper.dev/role]"},
		{`metadata: {labels: {app.kubernetes.io/managed-by: null}}`, "labels[app.kubernetes.io/managed-by]"},
		{`metadata: {annotations: {valkeeper.dev/revision: a}}`, "annotations[valkeeper.dev/revision]"},
		{`spec: {volumes: [{name: data, emptyDir: {}}]}`, "volumes[data]"},
		{`spec: {volumes: [{name: valkeeper-run, $patch: delete}]}`, "volumes[valkeeper-run]"},
		{`spec: {hostNetwork: true}`, "hostNetwork"},
		{`spec: {shareProcessNamespace: true}`, "shareProcessNamespace"},
		{`spec: {initContainers: null}`, "initContainers[valkeeper-agent]"},
		{`spec: {$patch: replace}`, "containers[valkey]"},
		{`spec: {nodeSelecter: {a: b}}`, "nodeSelecter"},
		{server(`image: other`), ".image"},
		{server(`command: [sh]`), ".command"},
		{server(`args: [a]`), ".args"},
		{server(`readinessProbe: null`), ".readinessProbe"},
		{server(`resources: {limits: {cpu: 1}}`), ".resources"},
		{server(`env: [{name: POD_NAME, value: a}]`), ".env"},
		{server(`volumeMounts: [{name: other, mountPath: /data}]`), ".volumeMounts"},
		{`spec: {containers: [{image: nameless}]}`, "podTemplate"},
		{`spec: {containers: [[a]]}`, "podTemplate"},
		{`spec: {containers: [null]}`, "podTemplate"},
		{`spec: {containers: [{name: {}}, {name: {}}]}`, "podTemplate"},
		{`spec: {$retainKeys: [{}]}`, "podTemplate"},
	} {
		t.Run(c[0], func(t *testing.T) {
			defer func() {
				if r := recover(); r != nil {
					t.Errorf("it panics: %v", r)
				}
			}()
			if errs := instance(t, "storage: {}, podTemplate: {"+c[0]+"}").ValidatePods(); len(errs) == 0 || !strings.Contains(errs.ToAggregate().Error(), c[1]) {
				t.Errorf("got %v, want a refusal of %s", errs, c[1])
			}
		})
	}
}

func TestMaxMemoryFallsBeforeTheLimitAndRisesAfter(t *testing.T) {
	const gi = 1 << 30
	for _, c := range []struct {
		limits    string
		has, fits int64
	}{{"memory: 1Gi", 2 * gi, gi}, {"memory: 2Gi", gi, gi}, {"memory: 2Gi", 2 * gi, 2 * gi}, {"memory: 1Gi", 0, gi}, {"", gi, gi}, {"", 0, 0}} {
		bundle := instance(t, "resources: {limits: {"+c.limits+"}}").Bundle(state.Credentials{}, nil, []Placement{{ServiceIP: "192.0.2.1", MemoryLimit: c.has}})
		if got := bundle.Members[0].MaxMemory; got != spec.SafeMaxMemory(c.fits) || got > c.fits*3/4 || got < c.fits/2 {
			t.Errorf("going from %d to {%s} gives a maxmemory of %d", c.has, c.limits, got)
		}
	}
}
