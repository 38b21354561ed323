package view

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/internal/staged"
)

// Plaintext is who still connects without TLS to an instance that serves both kinds of client.
type Plaintext struct {
	Connections int `json:"connections"`
	// Clients counts them by IP.
	Clients map[string]int `json:"clients,omitempty"`
	// Unasked counts the pods that did not answer, and may have more.
	Unasked int `json:"unasked,omitempty"`
}

func plaintextOf(facts Facts) *Plaintext {
	if tls := facts.Valkey.Spec.TLS; tls == nil || !tls.AllowPlaintext || len(facts.Sightings) == 0 {
		return nil
	}
	// Until the servers have switched, they count nothing.
	if slices.ContainsFunc(facts.Valkey.Status.Changes, func(c api.ChangeStatus) bool { return c.Kind == string(staged.TLS) }) {
		return nil
	}
	plain := &Plaintext{Clients: map[string]int{}}
	for _, sighting := range facts.Sightings {
		if sighting.Plain == nil {
			plain.Unasked++
			continue
		}
		for ip, count := range sighting.Plain.ByIP {
			plain.Connections += count
			plain.Clients[ip] += count
		}
	}
	return plain
}

func (p Plaintext) String() string {
	const mostShown = 5
	text := fmt.Sprintf("%d connection(s) without TLS", p.Connections)
	ips := slices.SortedStableFunc(slices.Values(slices.Sorted(maps.Keys(p.Clients))), func(a, b string) int { return p.Clients[b] - p.Clients[a] })
	if len(ips) > 0 {
		text += ", from " + strings.Join(ips[:min(len(ips), mostShown)], ", ")
	}
	if len(ips) > mostShown {
		text += fmt.Sprintf(" and %d more", len(ips)-mostShown)
	}
	if p.Unasked > 0 {
		text += fmt.Sprintf("; %d pod(s) did not answer", p.Unasked)
	}
	return text
}

// changes shows what is under way, what waits, and what has grown.
func (s Style) changes(status Status) (text string) {
	for _, change := range status.Changes {
		if !strings.Contains(status.Message, change.Message) {
			text += s.field(cell{"Change", faint}, cell{text: change.Message})
		}
	}
	if status.HeldUntil != nil {
		text += s.field(cell{"Held", faint}, cell{text: "until the maintenance window opens at " + status.HeldUntil.UTC().Format(time.RFC3339)})
	}
	if granted := status.Autoscaling; granted != nil {
		var parts []string
		if granted.Memory != nil {
			parts = append(parts, granted.Memory.String()+" of memory")
		}
		if granted.Shards != 0 {
			parts = append(parts, fmt.Sprintf("%d shards", granted.Shards))
		}
		if granted.Storage != nil {
			parts = append(parts, granted.Storage.String()+" volumes")
		}
		text += s.field(cell{"Grown to", faint}, cell{text: strings.Join(parts, ", ")})
	}
	if status.Plaintext != nil {
		text += s.field(cell{"Plaintext", faint}, cell{text: status.Plaintext.String()})
	}
	return text
}
