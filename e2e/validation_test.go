package e2e

import (
	"strconv"
	"strings"
	"testing"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestBadInputIsRefused(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)

	t.Run("names", func(t *testing.T) {
		for _, name := range []string{strings.Repeat("a", 41), "1cache", "a.b"} {
			fw.ExpectRefusal(t, ns.Create(t, fw.Valkeys, name), "metadata.name.*choose")
		}
	})

	t.Run("new instances", func(t *testing.T) {
		for spec, refusal := range map[string]string{
			"shards: 3":                             "spec.shards.*set arch: cluster",
			"{arch: cluster, shards: 2}":            "spec.shards",
			"{arch: failover, replicasPerShard: 0}": "spec.replicasPerShard.*at least 1",
			"sentinel: {replicas: 3}":               "spec.sentinel.*arch: failover",
			"{arch: cluster, fencing: 'Off'}":       "spec.fencing",
			"{arch: cluster, fencing: Off}":         "spec.fencing",
			"{arch: cluster, fencing: Disabled}":    "spec.fencing",
			"fencing: Sometimes":                    "spec.fencing",
			"resources: {limits: {memory: 512m}}":   "spec.resources.limits.memory: 512m .*typo for 512Mi",
			"commonLabels: {valkeeper.dev/role: x}": `spec.commonLabels\[valkeeper.dev/role\].*remove it`,
			"commonLabels: {owner: 'a b'}":          `spec.commonLabels\[owner\].*commonAnnotations`,
			"stopped: true":                         "spec.stopped.*storage",
			"failureTimeout: soon":                  "spec.failureTimeout",
			"busyTimeout: 10ms":                     "spec.busyTimeout.*1s",
			"replicas: 3":                           "spec.replicas",
		} {
			fw.ExpectRefusal(t, ns.Create(t, fw.Valkeys, "refused", spec), refusal)
		}
		fw.ExpectRefusal(t, ns.Create(t, fw.Valkeys, "refused", "config: {syslog-ident: "+strings.Repeat("a", 1100_000)+"}"), `spec.config\[syslog-ident\].*64 KiB`)
	})

	t.Run("options that the operator owns", func(t *testing.T) {
		for _, key := range []string{
			"port", "Port", "dir", "requirepass", "aclfile", "replicaof", "slaveof", "primaryauth", "masterauth",
			"cluster-enabled", "include", "loadmodule", "user", "rename-command", "enable-debug-command", "ENABLE-MODULE-COMMAND",
		} {
			fw.ExpectRefusal(t, ns.Create(t, fw.Valkeys, "refused", "config: {"+key+": x}"), "(?is)config.*"+key+"|"+key+".*config")
		}
	})

	t.Run("every fault at once", func(t *testing.T) {
		err := ns.Create(t, fw.Valkeys, "refused", "config: {requirepass: hunter22, rename-command: x, replicaof: x, save: [1]}", "storage: {size: 10m}")
		for _, advice := range []string{`requirepass\][^;]*ValkeyUser`, `rename-command\][^;]*aclRules`, `replicaof\][^;]*replicasPerShard`, `save\][^;]*one string`, "10Mi"} {
			fw.ExpectRefusal(t, err, advice)
		}
		fw.ExpectRefusal(t, ns.Create(t, fw.ValkeySentinels, "refused", "resources: {requests: {memory: 64m}}"), "typo for 64Mi")
	})

	t.Run("what only looks wrong", func(t *testing.T) {
		for i, spec := range []string{"fencing: Off", "fencing: 'Off'", "fencing: Disabled", "resources: {limits: {cpu: 500m, memory: 1288490188800m}}"} {
			in := ns.CreateInstance(t, "accepted-"+strconv.Itoa(i), "paused: true", spec)
			fw.Require(t, fw.Equal("that "+spec+" fences", in.Get(t).Spec.Fencing.Enabled(), !strings.HasPrefix(spec, "fencing")))
		}
	})

	t.Run("edits", func(t *testing.T) {
		ns.CreateInstance(t, "plain", "paused: true")
		ns.CreateInstance(t, "sharded", "{paused: true, arch: cluster, storage: {size: 2Gi}}")
		ns.CreateInstance(t, "watched", "{paused: true, arch: failover}")
		for _, edit := range []struct{ instance, spec, refusal string }{
			{"watched", "sentinel: {groupName: mymaster}", "spec.sentinel.groupName.*cannot change"},
			{"plain", "arch: cluster", "spec.arch.*new instance"},
			{"sharded", "arch: replica", "spec.arch.*new instance"},
			{"sharded", "scale: 2", "spec.scale.*from 3"},
			{"watched", "scale: 0", "spec.scale.*at least 1"},
			{"plain", "tls: {allowPlaintext: true}", "spec.tls.allowPlaintext.*tls.port"},
			{"plain", "tls: {port: 7379}", "spec.tls.port.*something else"},
			{"plain", "autoscaling: {}", "spec.autoscaling.*nothing may grow"},
			{"plain", "autoscaling: {maxMemory: 1Gi}", "spec.autoscaling.maxMemory.*resources.limits.memory"},
			{"plain", "autoscaling: {maxShards: 6}", "spec.autoscaling.maxShards.*only a cluster"},
			{"plain", "autoscaling: {maxStorage: 5Gi}", "spec.autoscaling.maxStorage.*no volumes"},
			{"sharded", "autoscaling: {maxStorage: 500m}", "spec.autoscaling.maxStorage.*such as"},
			{"plain", "maintenanceWindow: {schedule: '0 2 * * 6', duration: 1d}", "spec.maintenanceWindow.duration.*such as 2h"},
		} {
			fw.ExpectRefusal(t, ns.EditSpec(t, fw.Valkeys, edit.instance, edit.spec), edit.refusal)
		}
	})

	t.Run("users", func(t *testing.T) {
		fw.ExpectRefusal(t, ns.Create(t, fw.ValkeyUsers, "refused"), "spec.instanceName")
		fw.ExpectRefusal(t, ns.Create(t, fw.ValkeyUsers, "valkeeper-operator", "instanceName: plain"), "reserved")
		fw.ExpectRefusal(t, ns.Create(t, fw.ValkeyUsers, "refused", "{instanceName: plain, username: valkeeper-operator}"), "spec.username.*reserved")
		fw.Require(t, ns.Create(t, fw.ValkeyUsers, "app", "instanceName: plain"))
		fw.ExpectRefusal(t, ns.EditSpec(t, fw.ValkeyUsers, "app", "instanceName: sharded"), "spec.instanceName.*cannot change")
		fw.ExpectRefusal(t, ns.EditSpec(t, fw.ValkeyUsers, "app", "username: other"), "spec.username.*cannot change")
	})
}

func TestBadPodTemplateIsReported(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	for name, test := range map[string]struct{ template, field string }{
		"unknown": {"{spec: {nodeSelecter: {disk: ssd}}}", "nodeSelecter"},
		"command": {"{spec: {containers: [{name: valkey, command: [sh]}]}}", "command"},
		"image":   {"{spec: {containers: [{name: valkey, image: other}]}}", "image"},
		"label":   {"{metadata: {labels: {" + v1alpha1.LabelInstance + ": other}}}", v1alpha1.LabelInstance},
	} {
		in := ns.CreateInstance(t, name, "podTemplate: "+test.template)
		in.AwaitStalled(t, v1alpha1.ReasonInvalidSpec, test.field)
		in.AwaitPhase(t, v1alpha1.PhasePending)
	}
	fw.Require(t, fw.Equal("the number of StatefulSets", len(ns.List(t, fw.StatefulSets)), 0))
}

// A line break may be refused on apply, reported in the status, or quoted. It must not start a directive.
func TestLineBreakInOptionIsNoDirective(t *testing.T) {
	t.Parallel()
	in := fw.NewInstance(t, fw.OnePod)
	admin := in.Admin(t)
	if err := in.NS.EditSpec(t, fw.Valkeys, in.Name, `config: {syslog-ident: "valkey\nmaxclients 77"}`); err != nil {
		fw.ExpectRefusal(t, err, "config")
		return
	}
	in.AwaitStatus(t, "to be Ready or Stalled", func(status v1alpha1.ValkeyStatus) error {
		if fw.Condition(status.Conditions, v1alpha1.ConditionStalled).Status == "True" {
			return nil
		}
		return fw.IsReady(status)
	})

	in.DeletePods(t, fw.Gracefully, "cache-0-0")
	var limit []string
	fw.Eventually(t, "the server to start again", func() (err error) {
		limit, err = in.Ask(t, admin, "cache-0-0", "CONFIG", "GET", "maxclients")
		return err
	})
	if limit[1] == "77" {
		t.Fatal("the second line of the value was taken for a directive")
	}
}
