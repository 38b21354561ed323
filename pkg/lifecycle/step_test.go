package lifecycle

import (
	"slices"
	"testing"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestStep(t *testing.T) {
	rest, leaving := []Effect{CreateUsers, OpenServices}, []Effect{CloseServices, ReleaseUsers, RemoveFinalizer}
	for name, c := range map[string]struct {
		facts    Facts
		from, to api.Phase
		effects  []Effect
	}{
		"forming":                   {Facts{initializing, false, nil, Whole}, initializing, ready, []Effect{AddFinalizer, CreateUsers, OpenServices}},
		"still starting":            {Facts{initializing, false, nil, Broken}, initializing, initializing, nil},
		"a member lost on the way":  {Facts{initializing, true, rest, Broken}, initializing, ready, rest},
		"status edited on the way":  {Facts{ready, true, rest, Whole}, initializing, ready, rest},
		"stopped on the way":        {Facts{initializing, true, rest, Halted}, initializing, stopped, []Effect{CloseServices}},
		"started again after that":  {Facts{stopped, true, rest, Changing}, initializing, ready, rest},
		"deleted on the way":        {Facts{initializing, true, rest, Deleted}, initializing, deleting, leaving},
		"a state without the field": {Facts{initializing, true, nil, Whole}, ready, ready, nil},
		"recovering":                {Facts{degraded, true, nil, Whole}, degraded, ready, nil},
		"stopping":                  {Facts{updating, true, nil, Halted}, updating, stopped, []Effect{CloseServices}},
		"starting":                  {Facts{stopped, true, nil, Changing}, stopped, updating, []Effect{OpenServices}},
		"deleted, a second time":    {Facts{deleting, true, nil, Deleted}, ready, deleting, leaving},
	} {
		if got := Step(c.facts); got.From != c.from || got.To != c.to || !slices.Equal(got.Effects, c.effects) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestTransitionsAgreeWithTheTableByPhase(t *testing.T) {
	for _, row := range instances {
		for _, from := range row.from {
			before, after := Allowed(from).Exposure == RouteToHealthy, Allowed(row.to).Exposure == RouteToHealthy
			opens, closes := slices.Contains(row.effects, OpenServices), slices.Contains(row.effects, CloseServices)
			if routes := opens || before && !closes; routes != after {
				t.Errorf("%s to %s has the effects %v", from, row.to, row.effects)
			}
		}
	}
}
