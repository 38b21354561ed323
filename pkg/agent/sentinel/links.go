package sentinel

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

const linkCheckInterval = 5 * time.Second

// linkCheck is the last comparison of whom the Sentinel takes for down with what their agents say.
type linkCheck struct {
	at time.Time
	// disputed are the pods that were serving all the same.
	disputed []string
}

// hasStuckLink reports whether the Sentinel has taken a pod that serves for down, at two checks in a row. A Sentinel logs
// in once, and keeps a connection for as long as anything answers on it. So it never gets over a failed login, or a
// stale route that led it to another pod.
func (a *agent) hasStuckLink(ctx context.Context, bundle *protocol.Bundle, report *protocol.Report) bool {
	if !slices.ContainsFunc(report.Groups, func(view protocol.GroupView) bool { return len(view.Down) > 0 }) {
		a.links = linkCheck{at: time.Now()}
	}
	if time.Since(a.links.at) < linkCheckInterval {
		return false
	}
	var disputed []string
	for _, group := range bundle.Groups {
		view, _ := report.Group(group.Name)
		disputed = slices.Concat(disputed, a.serving(ctx, view.Down, group.Members, group.Keys), a.serving(ctx, view.Down, bundle.Sentinels, bundle.Keys))
	}
	stuck := slices.ContainsFunc(disputed, func(name string) bool { return slices.Contains(a.links.disputed, name) })
	if a.links = (linkCheck{time.Now(), disputed}); stuck {
		a.Log.Info("the Sentinel takes pods that serve for down, and needs to reconnect", zap.Strings("pods", disputed))
	}
	return stuck
}

// serving returns those of the pods at the given addresses whose agents say that they serve.
func (a *agent) serving(ctx context.Context, addresses []protocol.Endpoint, pods []protocol.Member, keys protocol.Keys) []string {
	elsewhere := func(m protocol.Member) bool { return !slices.Contains(addresses, m.Endpoint) }
	var names []string
	for _, m := range a.peers.Survey(ctx, slices.DeleteFunc(slices.Clone(pods), elsewhere), keys) {
		if m.Report != nil && m.Report.State == protocol.Running && m.Report.Open {
			names = append(names, m.Name)
		}
	}
	return names
}
