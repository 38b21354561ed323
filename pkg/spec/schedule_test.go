package spec

import (
	"testing"
	"time"
)

func TestWindowOpensAt(t *testing.T) {
	saturday := time.Date(2030, time.January, 5, 0, 0, 0, 0, time.UTC)
	for schedule, opens := range map[string]time.Time{
		"0 2 * * 6":                         saturday.Add(2 * time.Hour),
		"CRON_TZ=Europe/Berlin 0 2 * * SAT": saturday.Add(time.Hour),
		"@weekly":                           saturday.AddDate(0, 0, 1),
	} {
		s := parse(t, `maintenanceWindow: {schedule: "`+schedule+`", duration: 2h}`)
		for after, want := range map[time.Duration]time.Time{-time.Second: opens, 0: {}, 2*time.Hour - time.Second: {}, 2 * time.Hour: opens.AddDate(0, 0, 7)} {
			if got := s.WindowOpensAt(opens.Add(after)); !got.Equal(want) {
				t.Errorf("%s, %s after it opens: it next opens at %s", schedule, after, got)
			}
		}
	}
}
