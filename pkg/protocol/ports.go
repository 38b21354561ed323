package protocol

import (
	"cmp"
	"slices"
)

// Ports are those on which a server takes clients. Zero stands for none of that kind.
type Ports struct{ Plain, TLS int }

// Main returns the port that members use among themselves, and that clients are told of.
func (p Ports) Main() int { return cmp.Or(p.TLS, p.Plain) }

// List returns the ports that are open, the plain one first.
func (p Ports) List() []int {
	return slices.DeleteFunc([]int{p.Plain, p.TLS}, func(port int) bool { return port == 0 })
}

// OfSentinels returns the ports of the Sentinels that go with a server's.
func (p Ports) OfSentinels() Ports {
	const offset = SentinelPort - ServerPort
	if p.Plain != 0 {
		p.Plain += offset
	}
	if p.TLS != 0 {
		p.TLS += offset
	}
	return p
}

// Ports returns those of a server with these settings, which are nil without TLS.
func (t *TLS) Ports() Ports {
	if t == nil {
		return Ports{Plain: ServerPort}
	}
	ports := Ports{TLS: cmp.Or(t.Port, ServerPort)}
	if t.AllowPlaintext {
		ports.Plain = ServerPort
	}
	return ports
}

// OnPorts returns the same certificates for a server with other ports.
func (t *TLS) OnPorts(ports Ports) *TLS {
	moved := *t
	moved.Port, moved.AllowPlaintext = ports.TLS, ports.Plain != 0
	if moved.Port == ServerPort {
		moved.Port = 0
	}
	return &moved
}
