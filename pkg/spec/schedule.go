package spec

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// WindowOpensAt returns when the maintenance window next opens, or zero if it is open now or there is none.
func (s Spec) WindowOpensAt(now time.Time) time.Time {
	if s.MaintenanceWindow == nil {
		return time.Time{}
	}
	schedule, err := parseSchedule(s.MaintenanceWindow.Schedule)
	if err != nil || schedule == nil {
		return time.Time{} // A spec with errors is never accepted.
	}
	if opens := schedule.Next(now.Add(-s.MaintenanceWindow.Duration.Duration)); opens.After(now) {
		return opens.UTC()
	}
	return time.Time{}
}

func (s Spec) validateWindow() field.ErrorList {
	if s.MaintenanceWindow == nil {
		return nil
	}
	schedule, err := parseSchedule(s.MaintenanceWindow.Schedule)
	if _, hasFields := schedule.(withoutGaps); err == nil && !hasFields {
		err = errors.New("it names no time of day")
	}
	if err == nil {
		return nil
	}
	return field.ErrorList{field.Invalid(field.NewPath("spec", "maintenanceWindow", "schedule"), s.MaintenanceWindow.Schedule,
		fmt.Sprintf(`%v: write five cron fields, such as "0 2 * * 6" for Saturdays at 02:00 UTC`, err))}
}

// parseSchedule returns nil for an empty text.
func parseSchedule(text string) (cron.Schedule, error) {
	text = strings.TrimSpace(text)
	if text == "" {
		return nil, nil
	}
	if !strings.HasPrefix(text, "CRON_TZ=") && !strings.HasPrefix(text, "TZ=") {
		text = "CRON_TZ=UTC " + text
	} else if !strings.Contains(text, " ") {
		return nil, errors.New("it has only a time zone") // The parser would panic.
	}
	schedule, err := cron.ParseStandard(text)
	if err == nil && schedule.Next(time.Date(2024, time.January, 1, 0, 0, 0, 0, time.UTC)).IsZero() {
		return nil, errors.New("that day never comes")
	}
	if fields, ok := schedule.(*cron.SpecSchedule); ok {
		return withoutGaps{fields}, err
	}
	return schedule, err
}

// withoutGaps is a schedule that does not skip a time of day which the clocks jump over. That is due at the jump.
type withoutGaps struct{ *cron.SpecSchedule }

func (s withoutGaps) Next(after time.Time) time.Time {
	next := s.SpecSchedule.Next(after)
	for at := after.In(s.Location); ; {
		_, jump := at.ZoneBounds()
		if jump.IsZero() || !jump.Before(next) {
			return next
		}
		_, before := at.Zone()
		_, behind := jump.Zone()
		unchanged := *s.SpecSchedule
		unchanged.Location = time.FixedZone("", before)
		if unchanged.Next(jump.Add(-time.Second)).Before(jump.Add(time.Duration(behind-before) * time.Second)) {
			return jump.In(after.Location())
		}
		at = jump
	}
}
