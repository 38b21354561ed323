// Package monitoring_test checks the shipped alert rules with promtool.
package monitoring_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

const casesFile = "testdata/alerts_test.yaml"

// ruleFile is both the spec of a PrometheusRule and what Prometheus loads.
type ruleFile struct {
	Groups []struct {
		Name  string `json:"name"`
		Rules []rule `json:"rules"`
	} `json:"groups"`
}

type rule struct {
	Alert       string            `json:"alert"`
	Expr        string            `json:"expr"`
	For         string            `json:"for,omitempty"`
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
}

func (f ruleFile) rules() (all []rule) {
	for _, group := range f.Groups {
		all = append(all, group.Rules...)
	}
	return all
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	return content
}

func shippedRules(t *testing.T) ruleFile {
	t.Helper()
	var resource struct{ Spec ruleFile }
	check(t, yaml.Unmarshal(read(t, "alerts.yaml"), &resource))
	if len(resource.Spec.Groups) == 0 {
		t.Fatal("alerts.yaml has no rules")
	}
	return resource.Spec
}

// promtool runs in a folder with the cases and with the rules as rules.yaml.
func promtool(t *testing.T, rules ruleFile, args ...string) {
	t.Helper()
	program := os.Getenv("PROMTOOL")
	if program == "" && os.Getenv("CI") == "" {
		t.Skip("set PROMTOOL to the path of promtool")
	}
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = t.TempDir()
	encoded, err := yaml.Marshal(rules)
	check(t, err)
	check(t, os.WriteFile(filepath.Join(cmd.Dir, "rules.yaml"), encoded, 0o600))
	check(t, os.WriteFile(filepath.Join(cmd.Dir, "cases.yaml"), read(t, casesFile), 0o600))
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("PROMTOOL=%q: %v\n%s", program, err, out)
	}
}

func TestRulesAreValid(t *testing.T) {
	promtool(t, shippedRules(t), "check", "rules", "--lint-fatal", "rules.yaml")
}

func TestAlertsFireWhenTheyShould(t *testing.T) {
	rules := shippedRules(t)
	for _, r := range rules.rules() {
		delete(r.Annotations, "description") // Fixed advice, which the cases would only repeat.
	}
	promtool(t, rules, "test", "rules", "cases.yaml")
}

func TestEveryAlertIsTestedAndDocumented(t *testing.T) {
	var cases struct {
		Tests []struct {
			Checks []struct {
				Alertname string
				Expected  []struct{} `json:"exp_alerts"`
			} `json:"alert_rule_test"`
		}
	}
	check(t, yaml.Unmarshal(read(t, casesFile), &cases))
	fires, rests := map[string]bool{}, map[string]bool{}
	for _, test := range cases.Tests {
		for _, c := range test.Checks {
			fires[c.Alertname] = fires[c.Alertname] || len(c.Expected) > 0
			rests[c.Alertname] = rests[c.Alertname] || len(c.Expected) == 0
		}
	}
	manual := string(read(t, "../../docs/monitoring.md"))
	for _, r := range shippedRules(t).rules() {
		if !fires[r.Alert] || !rests[r.Alert] {
			t.Errorf("%s needs a case in which it fires and one in which it does not", r.Alert)
		}
		if r.Annotations["description"] == "" {
			t.Errorf("%s does not say what to do", r.Alert)
		}
		if !strings.Contains(manual, "| `"+r.Alert+"` | "+r.Labels["severity"]+" |") {
			t.Errorf("the manual does not list %s as %s", r.Alert, r.Labels["severity"])
		}
	}
}
