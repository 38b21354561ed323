package metrics

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

const cacheLabels = `valkey="cache",valkey_namespace="shop"`

func scrape(t *testing.T, m *Metrics) string {
	t.Helper()
	recorder := httptest.NewRecorder()
	m.Handler().ServeHTTP(recorder, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/metrics", nil))
	if recorder.Code != http.StatusOK {
		t.Fatalf("the scrape gave %d: %s", recorder.Code, recorder.Body)
	}
	return recorder.Body.String()
}

func wantLines(t *testing.T, m *Metrics, wanted ...string) {
	t.Helper()
	lines := strings.Split(scrape(t, m), "\n")
	for _, line := range wanted {
		if !slices.Contains(lines, line) {
			t.Errorf("no line %s", line)
		}
	}
}

func wantNo(t *testing.T, m *Metrics, unwanted ...string) {
	t.Helper()
	text := scrape(t, m)
	for _, part := range unwanted {
		if strings.Contains(text, part) {
			t.Errorf("the scrape has %s", part)
		}
	}
}

// troubled is an instance that has every series.
func troubled() Instance {
	return Instance{
		Namespace: "shop", Name: "cache", Arch: api.ArchCluster, Created: time.Unix(100, 0), CertificateExpiry: time.Unix(900, 0), Scheduled: true,
		Status: api.ValkeyStatus{
			Phase: api.PhaseDegraded, Version: "9.1.0", ReadyMembers: 5, DesiredMembers: 6,
			Conditions: []metav1.Condition{
				{Type: api.ConditionReady, Status: metav1.ConditionFalse, Reason: api.ReasonScheduled},
				{Type: api.ConditionAvailable, Status: metav1.ConditionTrue},
				{Type: api.ConditionStalled, Status: metav1.ConditionTrue, Reason: api.ReasonMemberFailed},
			},
			Backup: &api.BackupStatus{
				LastSuccess: &api.BackupOutcome{Time: metav1.Unix(200, 0)}, LastFailure: &api.BackupOutcome{Time: metav1.Unix(300, 0)},
			},
			Source: &api.SourceStatus{State: api.SourceCopying, LagBytes: 2048, LagSeconds: 7, CopiedKeys: 30, TotalKeys: 40},
		},
	}
}

func only(instances ...Instance) func() []Instance {
	return func() []Instance { return instances }
}

func TestAnInstanceIsDescribed(t *testing.T) {
	m := New()
	m.Observe(only(troubled()))
	wantLines(t, m,
		`valkeeper_instance_info{arch="cluster",`+cacheLabels+`,version="9.1.0"} 1`,
		`valkeeper_instance_created_timestamp_seconds{`+cacheLabels+`} 100`,
		`valkeeper_instance_phase{phase="Degraded",`+cacheLabels+`} 1`,
		`valkeeper_instance_phase{phase="Ready",`+cacheLabels+`} 0`,
		`valkeeper_instance_condition{condition="Ready",`+cacheLabels+`} 0`,
		`valkeeper_instance_condition{condition="Available",`+cacheLabels+`} 1`,
		`valkeeper_instance_condition{condition="Reconciling",`+cacheLabels+`} 0`,
		`valkeeper_instance_stall_info{reason="MemberFailed",`+cacheLabels+`} 1`,
		`valkeeper_instance_change_scheduled{`+cacheLabels+`} 1`,

		`valkeeper_instance_ready_members{`+cacheLabels+`} 5`,
		`valkeeper_instance_desired_members{`+cacheLabels+`} 6`,
		`valkeeper_instance_certificate_expiry_timestamp_seconds{`+cacheLabels+`} 900`,
		`valkeeper_instance_backup_scheduled{`+cacheLabels+`} 1`,
		`valkeeper_instance_backup_last_success_timestamp_seconds{`+cacheLabels+`} 200`,
		`valkeeper_instance_backup_last_failure_timestamp_seconds{`+cacheLabels+`} 300`,
		`valkeeper_instance_source_state{state="Copying",`+cacheLabels+`} 1`,
		`valkeeper_instance_source_state{state="Following",`+cacheLabels+`} 0`,
		`valkeeper_instance_source_lag_bytes{`+cacheLabels+`} 2048`,
		`valkeeper_instance_source_lag_seconds{`+cacheLabels+`} 7`,
		`valkeeper_instance_source_copied_keys{`+cacheLabels+`} 30`,
		`valkeeper_instance_source_total_keys{`+cacheLabels+`} 40`,
	)
}

func TestTheLagEndsWithTheFollowing(t *testing.T) {
	for _, state := range []api.SourceState{api.SourceCutOver, api.SourceSuperseded} {
		m, instance := New(), troubled()
		instance.Status.Source.State = state
		m.Observe(only(instance))
		wantLines(t, m, `valkeeper_instance_source_state{state="`+string(state)+`",`+cacheLabels+`} 1`)
		wantNo(t, m, "_source_lag_", "_keys{")
	}
}

func TestWhatHasNotHappenedHasNoSeries(t *testing.T) {
	m := New()
	m.Observe(only(Instance{Namespace: "shop", Name: "cache", Status: api.ValkeyStatus{Backup: &api.BackupStatus{}}}))
	wantLines(t, m, `valkeeper_instance_phase{phase="Pending",`+cacheLabels+`} 1`)
	wantNo(t, m, "_timestamp_seconds{", "stall_info", "_source_")
}

func TestOnlyTheLeaderReportsInstances(t *testing.T) {
	m := New()
	wantLines(t, m, "valkeeper_leader 0")
	stopFirst := m.Observe(only())
	stop := m.Observe(only(troubled()))
	stopFirst()
	wantLines(t, m, "valkeeper_leader 1", `valkeeper_instance_ready_members{`+cacheLabels+`} 5`)
	stop()
	wantLines(t, m, "valkeeper_leader 0")
	wantNo(t, m, "valkeeper_instance_")
}

func TestPrimaryChangesStartAtZeroAndGoWithTheInstance(t *testing.T) {
	const failovers, handovers = `valkeeper_instance_primary_changes_total{kind="failover",` + cacheLabels + `} `,
		`valkeeper_instance_primary_changes_total{kind="handover",` + cacheLabels + `} `
	m := New()
	m.Observe(only(troubled()))
	wantLines(t, m, failovers+"0", handovers+"0", `valkeeper_primary_change_duration_seconds_count{kind="failover"} 0`)

	m.PrimaryChanged("shop", "cache", false, 3*time.Second)
	m.PrimaryChanged("shop", "cache", false, 0)
	m.PrimaryChanged("shop", "cache", true, 250*time.Millisecond)
	m.PrimaryChanged("elsewhere", "cache", true, 0)
	wantLines(t, m, failovers+"2", handovers+"1",
		`valkeeper_primary_change_duration_seconds_count{kind="failover"} 1`,
		`valkeeper_primary_change_duration_seconds_sum{kind="failover"} 3`,
		`valkeeper_primary_change_duration_seconds_sum{kind="handover"} 0.25`)

	m.Observe(only())
	wantNo(t, m, cacheLabels)
	m.Forget("shop", "cache")
	m.Observe(only(troubled()))
	wantLines(t, m, failovers+"0", handovers+"0")
}

func TestABadLabelCostsOneSeries(t *testing.T) {
	m, instance := New(), troubled()
	instance.Status.Version = "\xff"
	m.Observe(only(instance))
	wantLines(t, m, `valkeeper_instance_ready_members{`+cacheLabels+`} 5`)
	wantNo(t, m, "valkeeper_instance_info{")
}

// answering is an API server that gives one status, or no answer for zero.
type answering int

func (a answering) RoundTrip(*http.Request) (*http.Response, error) {
	if a == 0 {
		return nil, io.ErrUnexpectedEOF
	}
	return &http.Response{StatusCode: int(a), Body: http.NoBody}, nil
}

func call(t *testing.T, m *Metrics, server answering, method, path string) error {
	t.Helper()
	response, err := m.WrapTransport(server).RoundTrip(httptest.NewRequestWithContext(t.Context(), method, path, nil))
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func TestRequestsAreNamedAsInRBAC(t *testing.T) {
	for _, c := range []struct{ method, path, verb, resource string }{
		{http.MethodGet, "/api/v1/pods?limit=500", "list", "pods"},
		{http.MethodGet, "/api/v1/namespaces/shop/secrets?watch=true", "watch", "secrets"},
		{http.MethodGet, "/api/v1/namespaces/shop/secrets/api", "get", "secrets"},
		{http.MethodGet, "/api/v1/namespaces/shop", "get", "namespaces"},
		{http.MethodGet, "/api/v1/nodes/node1", "get", "nodes"},
		{http.MethodGet, "/k8s/clusters/c-1/api/v1/nodes", "list", "nodes"},
		{http.MethodGet, "/apis/cert-manager.io/v1", "get", "none"},
		{http.MethodGet, "/apis", "get", "none"},
		{http.MethodGet, "/version", "get", "none"},
		{http.MethodPost, "/apis/apps/v1/namespaces/apis/statefulsets", "create", "statefulsets"},
		{http.MethodPut, "/apis/valkeeper.dev/v1alpha1/namespaces/shop/valkeys/cache/status", "update", "valkeys/status"},
		{http.MethodPatch, "/api/v1/namespaces/shop/pods/cache-0-0/resize", "patch", "pods/resize"},
		{http.MethodDelete, "/api/v1/namespaces/shop/pods/cache-0-0", "delete", "pods"},
		{http.MethodDelete, "/api/v1/namespaces/shop/pods", "deletecollection", "pods"},
	} {
		m := New()
		if err := call(t, m, http.StatusConflict, c.method, c.path); err != nil {
			t.Fatal(err)
		}
		wantLines(t, m, `valkeeper_api_requests_total{code="409",resource="`+c.resource+`",verb="`+c.verb+`"} 1`)
		if c.verb == verbWatch {
			wantNo(t, m, "valkeeper_api_request_duration_seconds")
		} else {
			wantLines(t, m, `valkeeper_api_request_duration_seconds_count{verb="`+c.verb+`"} 1`)
		}
	}
}

func TestARequestWithNoAnswerIsCounted(t *testing.T) {
	m := New()
	if err := call(t, m, 0, http.MethodGet, "/api/v1/pods"); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Fatalf("the caller got %v", err)
	}
	wantLines(t, m, `valkeeper_api_requests_total{code="error",resource="pods",verb="list"} 1`)
}

func newQueue(t *testing.T, m *Metrics) workqueue.TypedDelayingInterface[string] {
	queue := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[string]{Name: "instance", MetricsProvider: m.Workqueues()})
	t.Cleanup(queue.ShutDown)
	return queue
}

func TestQueuesAreMeasured(t *testing.T) {
	m := New()
	newQueue(t, m) // An operator that starts its controllers again makes each queue twice.
	queue := newQueue(t, m)
	queue.Add("one")
	queue.Add("two")
	queue.AddAfter("three", time.Hour)
	item, _ := queue.Get()
	queue.Done(item)
	wantLines(t, m,
		`valkeeper_workqueue_depth{queue="instance"} 1`,
		`valkeeper_workqueue_adds_total{queue="instance"} 2`,
		`valkeeper_workqueue_requeues_total{queue="instance"} 1`,
		`valkeeper_workqueue_wait_duration_seconds_count{queue="instance"} 1`,
		`valkeeper_pass_duration_seconds_count{queue="instance"} 1`)
}

// everything is a scrape with every metric in it.
func everything(t *testing.T) string {
	t.Helper()
	m := New()
	m.Observe(only(troubled()))
	m.ObserveFailedUsers(func() []*api.ValkeyUser { return []*api.ValkeyUser{{}} })
	newQueue(t, m)
	if err := call(t, m, http.StatusOK, http.MethodGet, "/api/v1/pods"); err != nil {
		t.Fatal(err)
	}
	return scrape(t, m)
}

func TestNamesFollowPrometheusConventions(t *testing.T) {
	text := everything(t)
	problems, err := promlint.New(strings.NewReader(text)).Lint()
	if err != nil || len(problems) > 0 {
		t.Errorf("lint: %v %v", problems, err)
	}
	if taken := regexp.MustCompile(`[{,](namespace|instance|job|pod|container|endpoint)=`).FindString(text); taken != "" {
		t.Errorf("%s is a label that Prometheus sets", taken)
	}
	for _, name := range []string{"valkeeper_build_info{", "go_goroutines "} {
		if !strings.Contains(text, "\n"+name) {
			t.Errorf("no %s", name)
		}
	}
}

func TestTheManualListsExactlyTheMetrics(t *testing.T) {
	manual, err := os.ReadFile("../../docs/monitoring.md")
	if err != nil {
		t.Fatal(err)
	}
	names := func(pattern, text string) (found []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			found = append(found, match[1])
		}
		return slices.Sorted(slices.Values(found))
	}
	served, listed := names(`(?m)^# TYPE (valkeeper_\w+)`, everything(t)), names("(?m)^\\| `(valkeeper_\\w+)`", string(manual))
	if !slices.Equal(served, listed) {
		t.Errorf("served: %v\nlisted: %v", served, listed)
	}
}

func TestFailedUserHasASeriesWhileItIsObserved(t *testing.T) {
	m := New()
	user := &api.ValkeyUser{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "app"}, Spec: api.ValkeyUserSpec{InstanceName: "cache"}}
	user.Status.Conditions = []metav1.Condition{{Type: api.ConditionReady, Reason: api.ReasonSecretMissing}}
	stop := m.ObserveFailedUsers(func() []*api.ValkeyUser { return []*api.ValkeyUser{user} })
	wantLines(t, m, `valkeeper_user_failed{reason="SecretMissing",user="app",`+cacheLabels+`} 1`)
	stop()
	wantNo(t, m, "valkeeper_user_failed")
}
