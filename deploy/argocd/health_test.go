package argocd

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"valkeeper.dev/valkeeper/internal/servertest"
	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

const (
	keyPrefix = "resource.customizations.health.valkeeper.dev_"
	unseen    = "the operator has not seen this spec yet"
	reported  = "what the operator says"
)

// health is what a script returns to Argo CD.
type health struct{ Status, Message string }

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func decode[T any](t *testing.T, text []byte) (value T) {
	t.Helper()
	if err := yaml.Unmarshal(text, &value); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return value
}

func tool(t *testing.T, variable string) string {
	t.Helper()
	if os.Getenv(variable) == "" && os.Getenv("CI") == "" {
		t.Skipf("set %s to the path of that program", variable)
	}
	return os.Getenv(variable)
}

func scripts(t *testing.T) map[string]string {
	t.Helper()
	return decode[corev1.ConfigMap](t, must(os.ReadFile("health.yaml"))(t)).Data
}

// checker returns a function that runs the shipped script of a kind. Valkey embeds Lua 5.1, the version that Argo CD runs.
func checker(t *testing.T) func(t *testing.T, kind string, object []byte) health {
	t.Helper()
	shipped, server := scripts(t), servertest.Start(t, []byte(`save ""`))
	return func(t *testing.T, kind string, object []byte) health {
		t.Helper()
		// The parameters that get no argument hide the libraries from the script.
		program := "local function check(obj, string, math, cjson)\n" + shipped[keyPrefix+kind] + "\nend\n" +
			"return cjson.encode(check(cjson.decode(ARGV[1])))"
		return decode[health](t, must(server("EVAL", program, "0", string(object)).AsBytes())(t))
	}
}

func TestNewResourcesAreProgressing(t *testing.T) {
	type definition struct {
		Spec struct {
			Names    struct{ Kind string }
			Versions []struct {
				Schema struct {
					OpenAPIV3Schema struct {
						Properties struct {
							Status struct{ Default json.RawMessage }
						}
					}
				}
			}
		}
	}
	documents := strings.Split(string(must(os.ReadFile("../10-crds.yaml"))(t)), "\n---\n")
	unchecked, check := scripts(t), checker(t)
	for _, document := range documents {
		crd := decode[definition](t, []byte(document)).Spec
		if crd.Names.Kind == "" {
			continue
		}
		delete(unchecked, keyPrefix+crd.Names.Kind)
		defaulted := string(crd.Versions[0].Schema.OpenAPIV3Schema.Properties.Status.Default)
		for _, rest := range []string{``, `, "status": {}`, `, "status": ` + defaulted} {
			object := `{"metadata": {"generation": 1}` + rest + `}`
			if got := check(t, crd.Names.Kind, []byte(object)); got != (health{"Progressing", unseen}) {
				t.Errorf("the %s %s is %v", crd.Names.Kind, object, got)
			}
		}
	}
	for key := range unchecked {
		t.Errorf("%s is for no kind that has a CRD", key)
	}
}

// conditions lists all four of an instance, with those True that are named.
func conditions(holding ...string) (all []metav1.Condition) {
	for _, kind := range []string{api.ConditionReady, api.ConditionAvailable, api.ConditionReconciling, api.ConditionStalled} {
		condition := metav1.Condition{Type: kind, Status: metav1.ConditionFalse}
		if slices.Contains(holding, kind) {
			condition.Status = metav1.ConditionTrue
		}
		all = append(all, condition)
	}
	return all
}

// expectHealth checks an object whose status is of its generation, and then the same after an edit and after a deletion.
func expectHealth(t *testing.T, check func(*testing.T, string, []byte) health, kind string, object metav1.Object, want string) {
	t.Helper()
	expect := func(when string, want health) {
		t.Helper()
		if got := check(t, kind, must(json.Marshal(object))(t)); got != want {
			t.Errorf("%s, the %s is %v, want %v", when, kind, got, want)
		}
	}
	object.SetGeneration(2)
	expect("as reported", health{want, reported})
	object.SetGeneration(3)
	if kind == "ValkeyBackup" {
		expect("after an edit", health{want, reported})
	} else {
		expect("after an edit", health{"Progressing", unseen})
	}
	object.SetDeletionTimestamp(new(metav1.Now()))
	expect("after a deletion", health{"Progressing", "being deleted"})
}

func TestInstances(t *testing.T) {
	const ready, available, reconciling, stalled = api.ConditionReady, api.ConditionAvailable, api.ConditionReconciling, api.ConditionStalled
	check := checker(t)
	for name, c := range map[string]struct {
		spec       api.ValkeySpec
		phase      api.Phase
		conditions []metav1.Condition
		want       string
	}{
		"pending":               {phase: api.PhasePending, conditions: conditions(reconciling), want: "Progressing"},
		"starting":              {phase: api.PhaseInitializing, conditions: conditions(reconciling), want: "Progressing"},
		"ready":                 {phase: api.PhaseReady, conditions: conditions(ready, available), want: "Healthy"},
		"ready but unfinished":  {phase: api.PhaseReady, conditions: conditions(available, reconciling), want: "Progressing"},
		"rolling":               {phase: api.PhaseUpdating, conditions: conditions(available, reconciling), want: "Progressing"},
		"in a handover":         {phase: api.PhaseUpdating, conditions: conditions(reconciling), want: "Progressing"},
		"repairing a replica":   {phase: api.PhaseDegraded, conditions: conditions(available, reconciling), want: "Progressing"},
		"without a primary":     {phase: api.PhaseDegraded, conditions: conditions(reconciling), want: "Degraded"},
		"stalled before start":  {phase: api.PhasePending, conditions: conditions(stalled), want: "Degraded"},
		"stalled while serving": {phase: api.PhaseReady, conditions: conditions(available, stalled), want: "Degraded"},
		"held for the window": {phase: api.PhaseUpdating, want: "Suspended", conditions: []metav1.Condition{
			{Type: ready, Status: metav1.ConditionFalse, Reason: api.ReasonScheduled},
		}},

		"stopping":        {api.ValkeySpec{Stopped: true}, api.PhaseUpdating, conditions(reconciling), "Progressing"},
		"stopped":         {api.ValkeySpec{Stopped: true}, api.PhaseStopped, conditions(), "Suspended"},
		"paused":          {api.ValkeySpec{Paused: true}, api.PhaseReady, conditions(ready, available), "Suspended"},
		"paused and down": {api.ValkeySpec{Paused: true}, api.PhaseDegraded, conditions(), "Degraded"},
	} {
		t.Run(name, func(t *testing.T) {
			expectHealth(t, check, "Valkey", &api.Valkey{Spec: c.spec, Status: api.ValkeyStatus{
				ObservedGeneration: 2, Phase: c.phase, Conditions: c.conditions, Message: reported,
			}}, c.want)
			if !c.spec.Stopped && !c.spec.Paused {
				expectHealth(t, check, "ValkeySentinel", &api.ValkeySentinel{Status: api.ValkeySentinelStatus{
					ObservedGeneration: 2, Phase: c.phase, Conditions: c.conditions, Message: reported,
				}}, c.want)
			}
		})
	}
}

func TestStandbys(t *testing.T) {
	const ready, reconciling, stalled = api.ConditionReady, api.ConditionReconciling, api.ConditionStalled
	check := checker(t)
	for name, c := range map[string]struct {
		state      api.SourceState
		cutover    api.Cutover
		phase      api.Phase
		conditions []metav1.Condition
		want       string
	}{
		"copying":               {api.SourceCopying, "", api.PhaseInitializing, conditions(reconciling), "Progressing"},
		"following":             {api.SourceFollowing, "", api.PhaseReady, conditions(ready), "Healthy"},
		"repairing a replica":   {api.SourceFollowing, "", api.PhaseDegraded, conditions(reconciling), "Progressing"},
		"refused":               {api.SourceDisconnected, "", api.PhaseReady, conditions(stalled), "Degraded"},
		"cutting over":          {api.SourceFollowing, api.CutoverSafe, api.PhaseReady, conditions(ready), "Progressing"},
		"cut over":              {api.SourceCutOver, api.CutoverSafe, api.PhaseReady, conditions(ready, api.ConditionAvailable), "Healthy"},
		"cut over, and down":    {api.SourceCutOver, api.CutoverSafe, api.PhaseDegraded, conditions(reconciling), "Degraded"},
		"superseded":            {api.SourceSuperseded, api.CutoverSafe, api.PhaseReady, conditions(ready), "Healthy"},
		"superseded, in repair": {api.SourceSuperseded, "", api.PhaseDegraded, conditions(reconciling), "Progressing"},
	} {
		t.Run(name, func(t *testing.T) {
			expectHealth(t, check, "Valkey", &api.Valkey{Spec: api.ValkeySpec{Source: &api.Source{Cutover: c.cutover}}, Status: api.ValkeyStatus{
				ObservedGeneration: 2, Phase: c.phase, Conditions: c.conditions, Message: reported, Source: &api.SourceStatus{State: c.state},
			}}, c.want)
		})
	}
}

func TestUsers(t *testing.T) {
	check := checker(t)
	for phase, want := range map[api.UserPhase]string{api.UserPending: "Progressing", api.UserReady: "Healthy", api.UserFailed: "Degraded"} {
		user := &api.ValkeyUser{Status: api.ValkeyUserStatus{ObservedGeneration: 2, Phase: phase, Message: reported}}
		expectHealth(t, check, "ValkeyUser", user, want)
	}
}

func TestBackups(t *testing.T) {
	check := checker(t)
	for phase, want := range map[api.BackupPhase]string{
		api.BackupPending: "Progressing", api.BackupRunning: "Progressing", api.BackupCompleted: "Healthy", api.BackupFailed: "Degraded",
	} {
		expectHealth(t, check, "ValkeyBackup", &api.ValkeyBackup{Status: api.ValkeyBackupStatus{Phase: phase, Message: reported}}, want)
	}
}

func TestKustomizeTakesThePatch(t *testing.T) {
	kubectl, dir := tool(t, "KUBECTL"), t.TempDir()
	for name, content := range map[string]string{
		"kustomization.yaml": "{resources: [argocd.yaml], patches: [{path: health.yaml}]}",
		"argocd.yaml":        "{apiVersion: v1, kind: ConfigMap, metadata: {name: argocd-cm}, data: {theirs: kept}}",
		"health.yaml":        string(must(os.ReadFile("health.yaml"))(t)),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want := scripts(t)
	want["theirs"] = "kept"
	built := must(exec.CommandContext(t.Context(), kubectl, "kustomize", dir).Output())(t)
	if !maps.Equal(decode[corev1.ConfigMap](t, built).Data, want) {
		t.Errorf("the patched ConfigMap is:\n%s", built)
	}
}
