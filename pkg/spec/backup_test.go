package spec

import (
	"testing"
	"time"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func scheduled(text string) Spec {
	return Spec{ValkeySpec: api.ValkeySpec{Backup: &api.Backup{Schedule: text}}}
}

func TestSchedules(t *testing.T) {
	midnight := time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)
	for text, after := range map[string]time.Duration{
		"0 3 * * *": 3 * time.Hour, "@daily": 24 * time.Hour, "@every 90m": 90 * time.Minute, "CRON_TZ=Europe/Berlin 0 3 * * *": 2 * time.Hour,
	} {
		if schedule, err := scheduled(text).Schedule(); err != nil || schedule.Next(midnight).Sub(midnight) != after {
			t.Errorf("%q gives %v, %v", text, schedule, err)
		}
	}
	for _, text := range []string{"daily", "0 3 * *", "61 * * * *", "0 0 30 2 *", "TZ=UTC", "CRON_TZ=Nowhere 0 3 * * *"} {
		if errs := scheduled(text).Validate(nil); len(errs) != 1 || errs[0].Field != "spec.backup.schedule" {
			t.Errorf("%q gives %v", text, errs)
		}
	}
}
