package spec

import (
	"os"
	"reflect"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func parse(t *testing.T, text string) Spec {
	t.Helper()
	var s Spec
	if err := yaml.UnmarshalStrict([]byte("{"+text+"}"), &s.ValkeySpec); err != nil {
		t.Fatal(err)
	}
	return s
}

func TestConfigSpelling(t *testing.T) {
	for typed, want := range map[string][2]string{
		`appendonly: yes`:                               {"appendonly", "yes"},
		`appendonly: "False"`:                           {"appendonly", "no"},
		`hz: 20`:                                        {"hz", "20"},
		`maxmemory: 1Gi`:                                {"maxmemory", "1073741824"},
		`maxmemory: 1.5G`:                               {"maxmemory", "1500000000"},
		`maxmemory: 100m`:                               {"maxmemory", "100m"},
		`maxmemory: 10000000000`:                        {"maxmemory", "10000000000"},
		`MaxMemory-Policy: allkeys-lru`:                 {"maxmemory-policy", "allkeys-lru"},
		`min-slaves-to-write: 1`:                        {"min-replicas-to-write", "1"},
		`save: "900 1\n"`:                               {"save", "900 1"},
		`notify-keyspace-events: '""'`:                  {"notify-keyspace-events", ""},
		`save: "''"`:                                    {"save", ""},
		`notify-keyspace-events: '"Ex"'`:                {"notify-keyspace-events", "Ex"},
		`maxmemory: '"1Gi"'`:                            {"maxmemory", "1073741824"},
		`syslog-ident: '"a"'`:                           {"syslog-ident", `"a"`},
		`save: ""`:                                      {"save", ""},
		`notify-keyspace-events: E`:                     {"notify-keyspace-events", "E"},
		`client-output-buffer-limit: pubsub 1Mi 1kb 60`: {"client-output-buffer-limit", "pubsub 1048576 1kb 60"},
	} {
		settings, errs := parse(t, "config: {"+typed+"}").Settings()
		if len(errs) > 0 || !reflect.DeepEqual(settings.Options, map[string]string{want[0]: want[1]}) {
			t.Errorf("%s gives %q, %v", typed, settings.Options, errs)
		}
	}
}

func TestOwnedOptionsAreRefused(t *testing.T) {
	for name := range strings.FieldsSeq(`include LoadModule user rename-command enable-debug-command aclfile requirepass port bind dir
		replicaof slaveof masterauth primaryuser slave-priority replica-read-only replica-announce-ip cluster-enabled cluster-node-timeout
		cluster-slave-no-failover cluster-announce-ip repl-diskless-load tls-port unixsocketperm shutdown-on-sigterm`) {
		if errs := parse(t, "config: {"+name+": x}").Validate(nil); len(errs) != 1 || errs[0].Field != "spec.config["+name+"]" {
			t.Errorf("%s gives %v", name, errs)
		}
	}
}

func TestAdmissionPolicyOwnsTheSameOptions(t *testing.T) {
	shared := []string{OwnedOptions, ownedLabels}
	for _, alternative := range alternatives {
		shared = append(shared, alternative.options.String()+"', '"+alternative.advice)
	}
	policy, err := os.ReadFile("../../deploy/20-policy.yaml")
	for _, text := range shared {
		if !strings.Contains(string(policy), "'"+text+"'") {
			t.Errorf("deploy/20-policy.yaml must hold '%s' (%v)", text, err)
		}
	}
}

func TestValidate(t *testing.T) {
	previous := parse(t, "")
	for text, field := range map[string]string{
		`config: {hz: "secret\nport 1"}`:                                "spec.config[hz]",
		`resources: {limits: {memory: 512m}}`:                           "spec.resources.limits.memory",
		`commonLabels: {valkeeper.dev/role: primary}`:                   "spec.commonLabels[valkeeper.dev/role]",
		`commonLabels: {"a b": c}`:                                      "spec.commonLabels",
		`commonAnnotations: {valkeeper.dev/promote: "true"}`:            "spec.commonAnnotations[valkeeper.dev/promote]",
		`config: {hz: [secret]}`:                                        "spec.config[hz]",
		`config: {hz: null}`:                                            "spec.config[hz]",
		`config: {HZ: 1, hz: secret}`:                                   "spec.config[hz]",
		`config: {"hz 1": secret}`:                                      "spec.config[hz 1]",
		`modules: [{path: a, args: ["secret\n"]}]`:                      "spec.modules[0]",
		`sentinel: {config: {notification-script: 1}}`:                  "spec.sentinel.config[notification-script]",
		`sentinel: {config: {parallel-syncs: 0}}`:                       "spec.sentinel.config[parallel-syncs]",
		`arch: failover, replicasPerShard: 0`:                           "spec.replicasPerShard",
		`failureTimeout: 999ms`:                                         "spec.failureTimeout",
		`stopped: true`:                                                 "spec.stopped",
		`arch: cluster`:                                                 "spec.arch",
		`maintenanceWindow: {schedule: "Saturday night", duration: 1h}`: "spec.maintenanceWindow.schedule",
		`maintenanceWindow: {schedule: "@every 1h", duration: 1m}`:      "spec.maintenanceWindow.schedule",
		`tls: {allowPlaintext: true}`:                                   "spec.tls.port",
		`tls: {port: 7379}`:                                             "spec.tls.port",
		`resources: {limits: {memory: 1Gi}}, config: {maxmemory: 1gb}, autoscaling: {maxMemory: 2Gi}`: "spec.autoscaling.maxMemory",
	} {
		if errs := parse(t, text).Validate(&previous); len(errs) != 1 || errs[0].Field != field || strings.Contains(errs[0].Error(), "secret") {
			t.Errorf("%s gives %v", text, errs)
		}
	}
	if errs := parse(t, "arch: failover").Validate(&previous); len(errs) > 0 {
		t.Errorf("converting to failover gives %v", errs)
	}
}

// Never update these values: if a revision changes, upgrading the operator restarts every pod.
func TestStampsNeverChange(t *testing.T) {
	for text, want := range map[string]Stamp{
		`image: "valkey:9"`: {"d5f79275e41bcbb2", ""},
		`image: "valkey:9", imagePullPolicy: Always, imagePullSecrets: [{name: registry}], spread: Required, restartedAt: noon,
		resources: {limits: {memory: 1024Mi, ephemeral-storage: 1Gi}, requests: {cpu: 0.5}},
		podTemplate: {metadata: {labels: {team: "a&b"}}}`: {"a1f4c10ff01f8144", "limits.memory=1Gi,requests.cpu=500m,requests.memory=1Gi"},
	} {
		if got := parse(t, strings.ReplaceAll(text, "\t", " ")).ServerShape().Stamp(); got != want {
			t.Errorf("%s has the stamp %+v, want %+v", text, got, want)
		}
	}
}

// Pods of the first release carry this revision, in which the template's labels count.
func TestFormerRevisionsNeverChange(t *testing.T) {
	shape := parse(t, `image: "valkey:9", imagePullPolicy: Always, imagePullSecrets: [{name: registry}], spread: Required, restartedAt: noon, `+
		`resources: {limits: {memory: 1024Mi, ephemeral-storage: 1Gi}, requests: {cpu: 0.5}}, podTemplate: {metadata: {labels: {team: "a&b"}}}`).ServerShape()
	if got := shape.FormerRevision(); got != "c0bcd1e8480ce765" {
		t.Errorf("the former revision is %s", got)
	}
}

func TestWhatNeedsANewPod(t *testing.T) {
	const sized = "resources: {limits: {memory: 1Gi}}"
	before := parse(t, sized).ServerShape().Stamp()
	for text, inPlace := range map[string]bool{
		sized + ", config: {hz: 20}, replicasPerShard: 3, arch: failover":          true,
		sized + ", spread: Preferred, imagePullPolicy: IfNotPresent":               true,
		"resources: {limits: {memory: 2Gi, cpu: 1}}":                               true,
		"resources: {requests: {memory: 1Gi}}":                                     false,
		sized + ", image: other":                                                   false,
		sized + ", podTemplate: {metadata: {labels: {a: b}, annotations: {c: d}}}": true,
		sized + ", podTemplate: {metadata: {annotations: {container.apparmor.security.beta.kubernetes.io/valkey: runtime/default}}}": false,
		sized + ", restartedAt: noon": false,
	} {
		if got := before.ResizesTo(parse(t, text).ServerShape().Stamp()); got != inPlace {
			t.Errorf("%s: in place is %v", text, got)
		}
	}
}
