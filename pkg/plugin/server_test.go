package plugin

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/yaml"
)

const (
	group = "/apis/valkeeper.dev/v1alpha1/namespaces/shop"
	core  = "/api/v1/namespaces/shop"
	cache = group + "/valkeys/cache"
)

// script has, for a method and a path, the answers in YAML, of which the last repeats. A number is an HTTP failure,
// and "interrupt" is the user's Ctrl-C.
type script map[string][]string

// server is an API server that follows a script, and refuses watches.
type server struct {
	mu     sync.Mutex
	script script
	// writes has the path and the body of each request that is no GET.
	writes    []string
	interrupt func()
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if body, _ := io.ReadAll(r.Body); r.Method != http.MethodGet {
		s.writes = append(s.writes, r.URL.Path+" "+strings.TrimSpace(string(body)))
	}
	key, answer := r.Method+" "+r.URL.Path, "404"
	if answers := s.script[key]; r.URL.Query().Has("watch") {
		answer = "403"
	} else if len(answers) > 0 {
		answer, s.script[key] = answers[0], answers[min(1, len(answers)-1):]
	}
	if answer == "interrupt" {
		s.interrupt()
		answer = "503"
	}
	encoded, err := yaml.YAMLToJSON([]byte(answer))
	if err != nil {
		panic(err)
	}
	var code int
	if json.Unmarshal(encoded, &code) == nil {
		http.Error(w, http.StatusText(code), code)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(encoded)
}

type outcome struct {
	code                   int
	stdout, stderr, writes string
}

// run runs the plugin against a script, with a kubeconfig of its own.
func run(ctx context.Context, t *testing.T, answers script, line string) outcome {
	t.Helper()
	ctx, interrupt := context.WithCancel(ctx)
	defer interrupt()
	s := &server{script: answers, interrupt: interrupt}
	listener := httptest.NewServer(s)
	kubeconfig := filepath.Join(t.TempDir(), "config")
	content := fmt.Sprintf(`{"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "namespace": "shop"}}],
		"clusters": [{"name": "c", "cluster": {"server": %q}}]}`, listener.URL)
	if err := os.WriteFile(kubeconfig, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	words := strings.Fields(line)
	var stdout, stderr strings.Builder
	args := append([]string{"kubectl-valkey", words[0], "--kubeconfig=" + kubeconfig}, words[1:]...)
	code := Run(ctx, args, genericiooptions.IOStreams{In: strings.NewReader(""), Out: &stdout, ErrOut: &stderr})
	listener.Close()
	return outcome{code, stdout.String(), stderr.String(), strings.Join(s.writes, "\n")}
}

// expect takes patterns, in which a dot also matches a line break. An empty one matches only nothing.
func (o outcome) expect(t *testing.T, want outcome) {
	t.Helper()
	match := func(pattern, text string) bool {
		return regexp.MustCompile("(?s)"+pattern).MatchString(text) && (pattern != "" || text == "")
	}
	if o.code != want.code || !match(want.stdout, o.stdout) || !match(want.stderr, o.stderr) || !match(want.writes, o.writes) {
		t.Errorf("got %+v\nwant %+v", o, want)
	}
}

func valkey(generation int, spec, status string) string {
	return fmt.Sprintf("{metadata: {namespace: shop, name: cache, uid: u1, generation: %d}, spec: {%s}, status: {%s}}", generation, spec, status)
}

func ready(generation int) string {
	return fmt.Sprintf("observedGeneration: %d, phase: Ready, conditions: [{type: Ready, status: 'True'}]", generation)
}

func stalledBy(generation int, reason string) string {
	return fmt.Sprintf("observedGeneration: %d, phase: Updating, conditions: [{type: Stalled, status: 'True', reason: %s, message: why}]", generation, reason)
}

func pod(name, component, role string) string {
	return fmt.Sprintf(`{metadata: {name: %s, uid: p1, labels: {app.kubernetes.io/component: %s, valkeeper.dev/role: %s}}, status: {
		conditions: [{type: Ready, status: 'True'}], containerStatuses: [{name: valkey, state: {running: {}}}]}}`, name, component, role)
}

func list(items ...string) []string { return []string{"items: [" + strings.Join(items, ", ") + "]"} }

// instance is a Ready failover instance, unless the answers about it say otherwise.
func instance(answers ...string) script {
	if len(answers) == 0 {
		answers = []string{valkey(1, "", ready(1))}
	}
	return script{
		"GET " + cache:              answers,
		"PATCH " + cache:            {valkey(2, "", "")},
		"GET " + group + "/valkeys": list(valkey(1, "", "")),
		"GET " + core + "/pods":     list(pod("cache-0-0", "server", "primary"), pod("cache-0-1", "server", "replica"), pod("cache-sentinel-0", "sentinel", "sentinel")),
		"GET " + group + "/valkeyusers": list(
			"{metadata: {name: app}, spec: {instanceName: cache}, status: {phase: Failed, message: bad rule}}",
			"{metadata: {name: stranger}, spec: {instanceName: other}}"),
	}
}

func (s script) with(request string, answers ...string) script {
	s[request] = answers
	return s
}
