package view

import (
	"fmt"
	"strings"
	"time"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// Source is what an instance follows, and how that goes.
type Source struct {
	// From is an instance's name, or addresses.
	From string `json:"from,omitempty"`
	// Cutover is the one that the spec asks for.
	Cutover api.Cutover `json:"cutover,omitempty"`
	api.SourceStatus
}

func sourceOf(valkey *api.Valkey) *Source {
	if valkey.Spec.Source == nil && valkey.Status.Source == nil {
		return nil
	}
	var source Source
	if wanted := valkey.Spec.Source; wanted != nil {
		source.From, source.Cutover = strings.Join(wanted.Addresses, ", "), wanted.Cutover
		if wanted.InstanceName != "" {
			source.From = "vk/" + wanted.InstanceName
		}
	}
	if valkey.Status.Source != nil {
		source.SourceStatus = *valkey.Status.Source
	}
	return &source
}

// refusesWrites is true where Available is False by design.
func (s *Source) refusesWrites() bool {
	return s != nil && s.State != "" && s.State != api.SourceCutOver
}

// SourceProgress is the state, with the figures that matter in it.
func SourceProgress(source api.SourceStatus) string {
	switch source.State {
	case api.SourceCopying:
		if source.TotalKeys == 0 {
			break
		}
		// The source is counted a moment before its snapshot is taken, so the copy can have more keys.
		percent := min(100, 100*source.CopiedKeys/source.TotalKeys)
		return fmt.Sprintf("%s, %d of %d keys (%d%%)", source.State, source.CopiedKeys, source.TotalKeys, percent)
	case api.SourceFollowing, api.SourceDisconnected:
		return fmt.Sprintf("%s, %s behind", source.State, lagOf(source))
	case api.SourceCutOver, api.SourceSuperseded:
	}
	return string(source.State)
}

// GivenUp says what a forced cutover cost.
func GivenUp(source api.SourceStatus) string { return "it gave up a lag of " + lagOf(source) }

func lagOf(source api.SourceStatus) string {
	return fmt.Sprintf("%s and %s", time.Duration(source.LagSeconds)*time.Second, Bytes(source.LagBytes))
}

var sourceColours = map[api.SourceState]colour{
	api.SourceCopying: yellow, api.SourceFollowing: green, api.SourceDisconnected: red, api.SourceSuperseded: yellow,
}

func (s Style) source(status Status) string {
	source := status.Source
	if source == nil {
		return ""
	}
	line := SourceProgress(source.SourceStatus)
	switch source.State {
	case "":
		line = "not reached yet"
	case api.SourceCutOver:
		if source.CutoverTime != nil {
			line += " " + status.since(*source.CutoverTime) + " ago"
		}
		if source.LagBytes > 0 || source.LagSeconds > 0 {
			line += "; " + GivenUp(source.SourceStatus)
		}
	case api.SourceCopying, api.SourceFollowing, api.SourceDisconnected:
		if source.Cutover != "" {
			line += "; a " + string(source.Cutover) + " cutover is requested"
		}
	case api.SourceSuperseded:
	}
	if source.From != "" && source.State != api.SourceSuperseded {
		line = source.From + ": " + line
	}
	text := s.field(cell{"Source", faint}, cell{line, sourceColours[source.State]})
	shown := strings.Contains(status.Message, source.Message)
	for _, problem := range status.Problems {
		shown = shown || strings.Contains(problem.Cause, source.Message)
	}
	if !shown {
		text += s.field(cell{}, cell{text: source.Message})
	}
	return text
}

func (a adviser) source() (Problem, bool) {
	source := a.status.Source
	if source == nil {
		return Problem{}, false
	}
	cause := func(general string) string { return strings.TrimSuffix(general+": "+source.Message, ": ") }
	switch source.State {
	case api.SourceDisconnected:
		return a.problem("SourceDisconnected", cause("the source's writes do not arrive"), "", remedy{
			"It resumes by itself once it reaches the source. If the source is gone for good, force a cutover.", followerLog}), true
	case api.SourceSuperseded:
		return a.problem(string(source.State), cause("another instance has cut over from this one, which takes no writes"), "", remedy{
			"Move its clients to that instance. Then delete this one, or make it the standby with spec.source.", edit}), true
	default:
		return Problem{}, false
	}
}
