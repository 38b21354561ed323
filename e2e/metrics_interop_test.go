//go:build sweep

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	fw "valkeeper.dev/valkeeper/e2e/framework"
)

const (
	// `make e2e-interop` builds this.
	prometheusArchive = "../dist/e2e-prometheus.tar"
	shippedMonitoring = "../deploy/monitoring/"
)

// podMonitor is as much of one as scrapeConfig understands. It is read strictly, so no other field can be shipped untested.
type podMonitor struct {
	metav1.TypeMeta
	Metadata metav1.ObjectMeta
	Spec     struct {
		NamespaceSelector   struct{ Any bool }
		Selector            metav1.LabelSelector
		PodMetricsEndpoints []struct {
			Port                           string
			Relabelings, MetricRelabelings []relabeling
		}
	}
}

type relabeling struct {
	Action, Regex, TargetLabel, Replacement string
	SourceLabels                            []string
}

// relabelConfig is a relabeling as Prometheus spells it.
type relabelConfig struct {
	Action       string   `json:"action,omitempty"`
	Regex        string   `json:"regex,omitempty"`
	TargetLabel  string   `json:"target_label,omitempty"`
	Replacement  string   `json:"replacement,omitempty"`
	SourceLabels []string `json:"source_labels,omitempty"`
}

type targetGroup struct {
	Targets []string          `json:"targets"`
	Labels  map[string]string `json:"labels"`
}

type scrapeConfig struct {
	Name           string          `json:"job_name"`
	Targets        []targetGroup   `json:"static_configs"`
	Relabel        []relabelConfig `json:"relabel_configs"`
	MetricsRelabel []relabelConfig `json:"metric_relabel_configs"`
}

func relabelConfigs(relabelings []relabeling) (configs []relabelConfig) {
	for _, r := range relabelings {
		configs = append(configs, relabelConfig(r))
	}
	return configs
}

// scrapeConfigs does the work of the Prometheus Operator, and of the discovery of pods, which Debian's build leaves out.
// "Any namespace" stops at this one, because other tests' pods come and go.
func scrapeConfigs(t *testing.T, ns *fw.Namespace) (configs []scrapeConfig) {
	t.Helper()
	for document := range strings.SplitSeq(string(fw.Must(os.ReadFile(shippedMonitoring+"podmonitors.yaml"))(t)), "\n---\n") {
		var monitor podMonitor
		fw.Require(t, yaml.UnmarshalStrict([]byte(document), &monitor))
		where := monitor.Metadata.Namespace
		if monitor.Spec.NamespaceSelector.Any {
			where = ns.Name
		}
		selected := fw.Must(fw.Kube.CoreV1().Pods(where).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(&monitor.Spec.Selector)}))(t)
		for i, e := range monitor.Spec.PodMetricsEndpoints {
			configs = append(configs, scrapeConfig{
				Name: fmt.Sprintf("podMonitor/%s/%d", monitor.Metadata.Name, i), Targets: discover(selected.Items, e.Port),
				Relabel: relabelConfigs(e.Relabelings), MetricsRelabel: relabelConfigs(e.MetricRelabelings),
			})
		}
	}
	return configs
}

var notInLabelName = regexp.MustCompile(`\W`)

func discover(selected []corev1.Pod, portName string) (groups []targetGroup) {
	for _, pod := range selected {
		container, port, found := fw.NamedPort(&pod, portName)
		if !found {
			continue
		}
		labels := map[string]string{"namespace": pod.Namespace, "pod": pod.Name, "container": container, "__meta_kubernetes_namespace": pod.Namespace}
		for key, value := range pod.Labels {
			labels["__meta_kubernetes_pod_label_"+notInLabelName.ReplaceAllString(key, "_")] = value
		}
		groups = append(groups, targetGroup{Targets: []string{net.JoinHostPort(pod.Status.PodIP, fmt.Sprint(port))}, Labels: labels})
	}
	return groups
}

// prometheus is a pod with the shipped scrapes and rules.
type prometheus struct{ ns *fw.Namespace }

func runPrometheus(t *testing.T, ns *fw.Namespace) prometheus {
	t.Helper()
	var rules struct{ Spec json.RawMessage }
	fw.Require(t, yaml.Unmarshal(fw.Must(os.ReadFile(shippedMonitoring+"alerts.yaml"))(t), &rules))
	fw.Must(fw.Kube.CoreV1().ConfigMaps(ns.Name).Create(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "prometheus"},
		Data: map[string]string{
			"rules.yaml": string(rules.Spec),
			"prometheus.yaml": fmt.Sprintf("{global: {scrape_interval: 2s, evaluation_interval: 2s}, rule_files: [rules.yaml], scrape_configs: %s}",
				fw.Must(json.Marshal(scrapeConfigs(t, ns)))(t)),
		},
	}, metav1.CreateOptions{}))(t)
	fw.Require(t, ns.Create(t, fw.Pods, "prometheus", fmt.Sprintf(`{nodeName: %s, terminationGracePeriodSeconds: 1, automountServiceAccountToken: false,
  volumes: [{name: config, configMap: {name: prometheus}}],
  containers: [{name: prometheus, image: "valkeeper.dev/e2e-prometheus:dev", imagePullPolicy: IfNotPresent,
    args: [--config.file=/config/prometheus.yaml, --storage.tsdb.path=/data],
    volumeMounts: [{name: config, mountPath: /config}], securityContext: %s}]}`, fw.Workers[0], fw.RestrictedContainer)))
	return prometheus{ns}
}

func askPrometheus[Data any](p prometheus, path string, parameters map[string]string) (Data, error) {
	var answer struct{ Data Data }
	body, err := fw.Kube.CoreV1().Pods(p.ns.Name).ProxyGet("http", "prometheus", "9090", "/api/v1/"+path, parameters).DoRaw(ctx)
	if err != nil {
		return answer.Data, fmt.Errorf("%w: %s", err, body)
	}
	err = json.Unmarshal(body, &answer)
	return answer.Data, err
}

// hasData passes if the query gives at least one number. NaN is none, and is all that the comparison drops.
func (p prometheus) hasData(query string) error {
	data, err := askPrometheus[struct{ Result []struct{} }](p, "query", map[string]string{"query": "(" + query + ") < Inf"})
	if err == nil && len(data.Result) == 0 {
		err = errors.New("no data")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", query, err)
	}
	return nil
}

func (p prometheus) awaitData(t *testing.T, queries ...string) {
	t.Helper()
	fw.Eventually(t, "Prometheus to have data", func() error {
		var errs []error
		for _, query := range queries {
			errs = append(errs, p.hasData(query))
		}
		return errors.Join(errs...)
	})
}

type loadedRule struct{ Name, Query, Health, LastError string }

func (p prometheus) rules(t *testing.T) (all []loadedRule) {
	t.Helper()
	type group struct{ Rules []loadedRule }
	for _, g := range fw.Must(askPrometheus[struct{ Groups []group }](p, "rules", nil))(t).Groups {
		all = append(all, g.Rules...)
	}
	return all
}

var labelValues = regexp.MustCompile(`^label_values\((.+), (\w+)\)$`)

// dashboardQueries returns those of the panels and of the variables, filled in as Grafana would for that choice.
func dashboardQueries(t *testing.T, namespace, valkey string) (queries []string) {
	t.Helper()
	type panel struct {
		Type, Title string
		Targets     []struct{ Expr string }
		Panels      []struct{}
	}
	var dashboard struct {
		Panels     []panel
		Templating struct {
			List []struct{ Type, Query string }
		}
	}
	fw.Require(t, json.Unmarshal(fw.Must(os.ReadFile(shippedMonitoring+"grafana/valkeeper.json"))(t), &dashboard))
	fill := strings.NewReplacer("$namespace", namespace, "$valkey", valkey, "$__rate_interval", "2m", "$__range", "1h").Replace
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, fill(labelValues.ReplaceAllString(variable.Query, `count by ($2) ($1) and on ($2) {$2!=""}`)))
		}
	}
	for _, p := range dashboard.Panels {
		if len(p.Panels) > 0 || len(p.Targets) == 0 && p.Type != "row" {
			t.Fatalf("the panel %q has no query, or hides others from this test", p.Title)
		}
		for _, target := range p.Targets {
			queries = append(queries, fill(target.Expr))
		}
	}
	return queries
}

var metricName = regexp.MustCompile(`\b(valkeeper|redis)_\w+`)

func TestInteropPrometheus(t *testing.T) {
	t.Parallel()
	fw.TestCluster(t, "load", fw.Must(filepath.Abs(prometheusArchive))(t))
	ns := fw.NewNamespace(t)
	store := ns.NewBucket(t)
	cluster := ns.CreateInstance(t, "cluster", "arch: cluster", fw.OnePod, fw.WithExporter)
	in := ns.CreateInstance(t, "cache", fw.WithExporter, "tls: {}", "config: {maxmemory: 64Mi}", store.BackupSpec())
	// This one has no exporter, and is there to be Stalled.
	ns.CreateInstance(t, "stalled", fw.OnePod, "config: {no-such-option: 1}")
	standby := ns.CreateInstance(t, "standby", fw.OnePod, ns.StartForeign(t, "old", fw.ForeignOptions{}).SourceSpec())
	standby.AwaitReady(t)
	cluster.AwaitWhole(t)
	seeded := in.Seed(t)
	p, ours := runPrometheus(t, ns), ns.SeriesLabel()

	fw.Step(t, "scrapes the operators and the members that have an exporter", func(t *testing.T) {
		p.awaitData(t,
			fmt.Sprintf(`sum(up{job="valkeeper"}) == %d`, fw.OperatorReplicas),
			`count(up{job="valkey"}) == 5`,
			`sum(redis_up{job="valkey", `+ours+`}) == 5`,
			`count(count by (shard) (redis_cluster_state{valkey="cluster"} == 1)) == 3`,
			`valkeeper_instance_info{valkey="cache", namespace="`+ns.Name+`"}`)
		fw.Require(t, cluster.AllAnswer(t, cluster.Admin(t), "ACL LOG", "^$"))
	})

	// Some series exist only once something has happened.
	in.CreateBackup(t, "good").AwaitCompleted(t)
	ns.CreateS3Secret(t, "wrong", "not-the-secret")
	in.CreateBackup(t, "bad", store.S3Spec(), "s3: {credentialsSecret: wrong}")
	in.CreateUser(t, "typo", fw.RulesSpec("+gett ~*"))
	fw.ServerKilled.Inject(t, in, in.Primary(t, 0))
	in.AwaitWhole(t)
	seeded.Verify(t)
	fw.Require(t, in.Answers(t, in.DefaultLogin(t), in.Primary(t, 0), "CONFIG GET hz", fw.NoPermission))

	fw.Step(t, "every query of the dashboard gives data", func(t *testing.T) {
		p.awaitData(t, slices.Concat(dashboardQueries(t, ".+", ".+"), dashboardQueries(t, ns.Name, in.Name+"|"+standby.Name))...)
	})
	fw.Step(t, "every rule runs on metrics that exist", func(t *testing.T) {
		for _, rule := range p.rules(t) {
			fw.Require(t, errors.Join(fw.Equal("the health of "+rule.Name, rule.Health, "ok"), fw.Equal("its error", rule.LastError, "")))
			p.awaitData(t, metricName.FindAllString(rule.Query, -1)...)
		}
	})
	fw.Step(t, "alerts follow what happened", func(t *testing.T) {
		alert := func(name, valkey string) string {
			return fmt.Sprintf(`ALERTS{alertname=%q, namespace=%q, valkey=%q}`, name, ns.Name, valkey)
		}
		p.awaitData(t, alert("ValkeyFailedOver", "cache"), alert("ValkeyBackupFailed", "cache"), alert("ValkeyStalled", "stalled"),
			alert("ValkeyUserFailed", "cache"), `absent(ALERTS{valkey=~"cluster|standby", `+ours+`})`, `absent(ALERTS{alertname="ValkeeperHasNoLeader"})`)
	})
}
