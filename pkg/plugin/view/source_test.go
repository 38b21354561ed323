package view

import (
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func standby(source api.SourceStatus) Facts {
	facts := healthy()
	facts.Valkey.Spec.Source, facts.Valkey.Status.Source = &api.Source{Addresses: []string{"old:6379"}}, &source
	facts.Valkey.Status.Conditions[1].Status = metav1.ConditionFalse
	return facts
}

func TestEachStateOfASourceIsShown(t *testing.T) {
	for _, test := range []struct {
		source   api.SourceStatus
		want     string
		problems int
	}{
		{api.SourceStatus{}, `Source +old:6379: not reached yet\nBackup`, 0},
		{api.SourceStatus{State: api.SourceCopying}, `old:6379: Copying\n`, 0},
		{api.SourceStatus{State: api.SourceCopying, CopiedKeys: 250, TotalKeys: 1000}, `Copying, 250 of 1000 keys \(25%\)\n`, 0},
		{api.SourceStatus{State: api.SourceCopying, CopiedKeys: 12, TotalKeys: 10}, `\(100%\)\n`, 0},
		{api.SourceStatus{State: api.SourceFollowing, LagBytes: 2048, LagSeconds: 1, Message: "why"}, `Following, 1s and 2Ki behind\n +why\n`, 0},
		{api.SourceStatus{State: api.SourceDisconnected, LagSeconds: 90, Message: "why"},
			`Disconnected, 1m30s and 0B behind\nBackup.*do not arrive: why\n.*kubectl logs deployment/cache-follower -n shop`, 1},
		{api.SourceStatus{State: api.SourceCutOver, CutoverTime: new(ago(time.Minute)), Message: "why"}, `CutOver 60s ago\n +why\n`, 0},
		{api.SourceStatus{State: api.SourceCutOver, LagSeconds: 7}, `CutOver; it gave up a lag of 7s and 0B\n`, 0},
		{api.SourceStatus{State: api.SourceSuperseded}, `Source +Superseded\n.*takes no writes\nNext +Move its clients`, 1},
	} {
		status := Build(standby(test.source))
		if got := Render(status, Style{}); len(status.Problems) != test.problems || !regexp.MustCompile("(?s)"+test.want).MatchString(got) {
			t.Errorf("want %d problems and a match of %q in:\n%s", test.problems, test.want, got)
		}
	}
}

func TestAStandbyThatTakesNoWritesIsNotRed(t *testing.T) {
	for state, want := range map[api.SourceState]bool{api.SourceFollowing: false, api.SourceCutOver: true} {
		text := Render(Build(standby(api.SourceStatus{State: state})), Style{Colour: true})
		if got := strings.Contains(text, Style{Colour: true}.paint(cell{"Available=False", red})); got != want {
			t.Errorf("in the state %s, Available=False is red: %v", state, got)
		}
	}
}

func TestTheLagBehindASourceIsAGauge(t *testing.T) {
	calm := Build(standby(api.SourceStatus{State: api.SourceFollowing}))
	busy := Build(standby(api.SourceStatus{State: api.SourceFollowing, LagBytes: 1, LagSeconds: 1, CopiedKeys: 1}))
	if !reflect.DeepEqual(calm.WithoutGauges(), busy.WithoutGauges()) || busy.Source.LagBytes != 1 {
		t.Error("the lag counts as news, or the original has lost its own")
	}
}
