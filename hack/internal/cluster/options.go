package cluster

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// IPFamily selects the addresses of nodes, pods and Services.
type IPFamily string

// The values of IPFamily. DualStack has IPv4 first.
const (
	IPv4      IPFamily = "ipv4"
	IPv6      IPFamily = "ipv6"
	DualStack IPFamily = "dual"
)

const maxNodes = 32

// ErrInvalid marks a name or an option that no cluster can have.
var ErrInvalid = errors.New("invalid")

// Options shape a new cluster.
type Options struct {
	Nodes     int      `json:"nodes"`
	DNSDomain string   `json:"dnsDomain"`
	IPFamily  IPFamily `json:"ipFamily"`
	// SecondSite gives nodes and load balancers other addresses, so that the cluster can be linked to one without it.
	SecondSite bool `json:"secondSite,omitempty"`
}

// DefaultOptions describes the cluster that the demo and the tests use.
func DefaultOptions() Options {
	return Options{Nodes: 3, DNSDomain: "cluster.local", IPFamily: IPv4}
}

// Validate reports the first option that is out of range.
func (o Options) Validate() error {
	if o.Nodes < 1 || o.Nodes > maxNodes {
		return fmt.Errorf("%w --nodes %d: use 1 to %d", ErrInvalid, o.Nodes, maxNodes)
	}
	if problems := validation.IsDNS1123Subdomain(o.DNSDomain); len(problems) > 0 {
		return fmt.Errorf("%w --dns-domain %q: %s", ErrInvalid, o.DNSDomain, strings.Join(problems, "; "))
	}
	if o.IPFamily != IPv4 && o.IPFamily != IPv6 && o.IPFamily != DualStack {
		return fmt.Errorf("%w --ip-family %q: use %s, %s or %s", ErrInvalid, o.IPFamily, IPv4, IPv6, DualStack)
	}
	if o.SecondSite && o.IPFamily != IPv4 {
		return fmt.Errorf("%w --second-site: it needs --ip-family %s", ErrInvalid, IPv4)
	}
	return nil
}

// String gives the options as the flags of "testcluster up".
func (o Options) String() string {
	flags := fmt.Sprintf("--nodes %d --dns-domain %s --ip-family %s", o.Nodes, o.DNSDomain, o.IPFamily)
	if o.SecondSite {
		flags += " --second-site"
	}
	return flags
}

// Zone is the zone of the worker with that number, counted from 1.
func Zone(number int) string {
	return fmt.Sprintf("zone%d", number)
}
