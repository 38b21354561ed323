package view

import (
	"regexp"
	"testing"

	"valkeeper.dev/valkeeper/pkg/agent/console/wire"
	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestChangesAreShown(t *testing.T) {
	facts := healthy()
	facts.Valkey.Spec.TLS = &api.TLS{AllowPlaintext: true}
	facts.Valkey.Status.Changes = []api.ChangeStatus{{Kind: "CA", Message: "changing the CA, stage 2 of 3"}}
	facts.Valkey.Status.HeldUntil, facts.Valkey.Status.Autoscaling = new(ago(0)), &api.AutoscalingStatus{Shards: 5}
	answered := 0
	for name, sighting := range facts.Sightings {
		if answered++; answered > 1 {
			sighting.Plain = &wire.Connections{ByIP: map[string]int{"10.0.0.1": 1, "10.0.0.2": 9}}
			facts.Sightings[name] = sighting
		}
	}
	want := `Change +changing the CA, stage 2 of 3\nHeld +until .* opens at 2.*\nGrown to +5 shards\n` +
		`Plaintext +\d+0 connection\(s\) without TLS, from 10.0.0.2, 10.0.0.1; 1 pod\(s\) did not answer\n`
	if got := Render(Build(facts), Style{}); !regexp.MustCompile(want).MatchString(got) {
		t.Errorf("the status is\n%s", got)
	}
}
