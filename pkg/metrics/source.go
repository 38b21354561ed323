package metrics

import api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"

var (
	sourceStates = []api.SourceState{api.SourceCopying, api.SourceFollowing, api.SourceDisconnected, api.SourceCutOver, api.SourceSuperseded}

	sourceStateDesc = describe("source_state", "1 for the state of following a source, 0 for the others. Absent without status.source.", "state")
	lagBytesDesc    = describe("source_lag_bytes", "How much of the source's replication stream has yet to be applied.")
	lagSecondsDesc  = describe("source_lag_seconds", "How long ago the instance was last known to have every write of its source.")
	copiedKeysDesc  = describe("source_copied_keys", "Keys that the full copy under way has written.")
	totalKeysDesc   = describe("source_total_keys", "Keys that the source had when the full copy under way began.")
)

func (s series) source() {
	source := s.Status.Source
	if source == nil {
		return
	}
	for _, state := range sourceStates {
		s.gauge(sourceStateDesc, oneIf(state == source.State), string(state))
	}
	// After a forced cutover the status keeps the lag that was given up, which would set off an alert for ever.
	if source.State == api.SourceCutOver || source.State == api.SourceSuperseded {
		return
	}
	s.gauge(lagBytesDesc, float64(source.LagBytes))
	s.gauge(lagSecondsDesc, float64(source.LagSeconds))
	s.gauge(copiedKeysDesc, float64(source.CopiedKeys))
	s.gauge(totalKeysDesc, float64(source.TotalKeys))
}
