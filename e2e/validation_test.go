package e2e

import (
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func expectRefusal(t *testing.T, err error, pattern string) {
	t.Helper()
	if !apierrors.IsInvalid(err) && !apierrors.IsBadRequest(err) {
		t.Errorf("want a refusal that matches %q, got the error %v", pattern, err)
	} else if err := matches("the refusal", err.Error(), pattern); err != nil {
		t.Error(err)
	}
}

func TestBadInputIsRefused(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)

	t.Run("names", func(t *testing.T) {
		for _, name := range []string{strings.Repeat("a", 41), "1cache", "a.b"} {
			expectRefusal(t, ns.create(t, valkeys, name), "metadata.name.*choose")
		}
	})

	t.Run("new instances", func(t *testing.T) {
		for spec, refusal := range map[string]string{
			"shards: 3":                             "spec.shards.*set arch: cluster",
			"{arch: cluster, shards: 2}":            "spec.shards",
			"{arch: failover, replicasPerShard: 0}": "spec.replicasPerShard.*at least 1",
			"sentinel: {replicas: 3}":               "spec.sentinel.*arch: failover",
			"{arch: cluster, fencing: 'Off'}":       "spec.fencing",
			"stopped: true":                         "spec.stopped.*storage",
			"failureTimeout: soon":                  "spec.failureTimeout",
			"busyTimeout: 10ms":                     "spec.busyTimeout.*1s",
			"replicas: 3":                           "spec.replicas",
		} {
			expectRefusal(t, ns.create(t, valkeys, "refused", spec), refusal)
		}
		expectRefusal(t, ns.create(t, valkeys, "refused", "config: {syslog-ident: "+strings.Repeat("a", 1100_000)+"}"), `spec.config\[syslog-ident\].*64 KiB`)
	})

	t.Run("options that the operator owns", func(t *testing.T) {
		for _, key := range []string{
			"port", "Port", "dir", "requirepass", "aclfile", "replicaof", "slaveof", "primaryauth", "masterauth",
			"cluster-enabled", "include", "loadmodule", "user", "rename-command", "enable-debug-command", "ENABLE-MODULE-COMMAND",
		} {
			expectRefusal(t, ns.create(t, valkeys, "refused", "config: {"+key+": x}"), "(?is)config.*"+key+"|"+key+".*config")
		}
	})

	t.Run("edits", func(t *testing.T) {
		ns.createInstance(t, "plain", "paused: true")
		ns.createInstance(t, "sharded", "{paused: true, arch: cluster, storage: {size: 2Gi}}")
		for _, edit := range []struct{ instance, spec, refusal string }{
			{"plain", "arch: cluster", "spec.arch.*new instance"},
			{"sharded", "arch: replica", "spec.arch.*new instance"},
			{"plain", withStorage, "spec.storage.*new instance"},
			{"sharded", "storage: null", "spec.storage.*new instance"},
			{"sharded", "storage: {size: 1Gi}", "spec.storage.size.*shrink"},
		} {
			expectRefusal(t, ns.editSpec(t, valkeys, edit.instance, edit.spec), edit.refusal)
		}
	})

	t.Run("users", func(t *testing.T) {
		expectRefusal(t, ns.create(t, valkeyUsers, "refused"), "spec.instanceName")
		expectRefusal(t, ns.create(t, valkeyUsers, "valkeeper-operator", "instanceName: plain"), "reserved")
		expectRefusal(t, ns.create(t, valkeyUsers, "refused", "{instanceName: plain, username: valkeeper-operator}"), "spec.username.*reserved")
		require(t, ns.create(t, valkeyUsers, "app", "instanceName: plain"))
		expectRefusal(t, ns.editSpec(t, valkeyUsers, "app", "instanceName: sharded"), "spec.instanceName.*cannot change")
		expectRefusal(t, ns.editSpec(t, valkeyUsers, "app", "username: other"), "spec.username.*cannot change")
	})
}

func TestBadPodTemplateIsReported(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	for name, test := range map[string]struct{ template, field string }{
		"unknown": {"{spec: {nodeSelecter: {disk: ssd}}}", "nodeSelecter"},
		"command": {"{spec: {containers: [{name: valkey, command: [sh]}]}}", "command"},
		"image":   {"{spec: {containers: [{name: valkey, image: other}]}}", "image"},
		"label":   {"{metadata: {labels: {" + v1alpha1.LabelInstance + ": other}}}", v1alpha1.LabelInstance},
	} {
		in := ns.createInstance(t, name, "podTemplate: "+test.template)
		in.awaitStalled(t, v1alpha1.ReasonInvalidSpec, test.field)
		in.awaitPhase(t, v1alpha1.PhasePending)
	}
	require(t, equal("the number of StatefulSets", len(ns.list(t, statefulSets)), 0))
}

// A line break may be refused on apply, reported in the status, or quoted. It must not start a directive.
func TestLineBreakInOptionIsNoDirective(t *testing.T) {
	t.Parallel()
	in := newInstance(t, onePod)
	admin := in.admin(t)
	if err := in.ns.editSpec(t, valkeys, in.name, `config: {syslog-ident: "valkey\nmaxclients 77"}`); err != nil {
		expectRefusal(t, err, "config")
		return
	}
	in.awaitStatus(t, "to be Ready or Stalled", func(status v1alpha1.ValkeyStatus) error {
		if condition(status.Conditions, v1alpha1.ConditionStalled).Status == "True" {
			return nil
		}
		return isReady(status)
	})

	in.deletePods(t, gracefully, "cache-0-0")
	var limit []string
	eventually(t, "the server to start again", func() (err error) {
		limit, err = in.ask(t, admin, "cache-0-0", "CONFIG", "GET", "maxclients")
		return err
	})
	if limit[1] == "77" {
		t.Fatal("the second line of the value was taken for a directive")
	}
}
