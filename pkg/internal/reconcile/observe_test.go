package reconcile

import (
	"testing"
	"time"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestTimeStoppedIsNoShortageOfPods(t *testing.T) {
	w := readyWorld(t, 2)
	shortSince := func() time.Time {
		seen, _ := observe(t.Context(), w.env, w.resource)
		return seen.snapshot.Shards[0].ShortSince
	}
	w.edit(func(s *api.ValkeySpec) { s.Stopped = true })
	w.settle()
	w.edit(func(s *api.ValkeySpec) { s.Stopped = false })
	if since := shortSince(); !since.IsZero() {
		t.Errorf("a stopped StatefulSet has lacked pods for %s", w.now.Sub(since))
	}

	w.objects.Sets[0].Replicas = 2
	if since := shortSince(); !since.Equal(w.now) {
		t.Errorf("one that has just started has lacked pods since %s", since)
	}
}
