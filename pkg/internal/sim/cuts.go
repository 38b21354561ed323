package sim

import (
	"slices"
	"strings"
	"time"
)

// This file holds the kinds of Fault that hit the network.

// cut blocks the connections between a host and others: both ways or one, by dropping or by refusing.
func (s *strike) cut(h *host, others []*host, name string) bool {
	way, rejects := oneOf(s.Rand, "to and from", "to and from", "to", "from"), s.IntN(3) == 0
	change := func(by int) {
		block := func(p *path) {
			if rejects {
				p.rejects += by
			} else {
				p.drops += by
			}
		}
		for _, other := range others {
			if other != h && way != "from" {
				block(s.w.path(h, other))
			}
			if other != h && way != "to" {
				block(s.w.path(other, h))
			}
		}
	}
	change(1)
	calm := s.troubling(append(others, h)...)
	how := map[bool]string{false: "dropped", true: "refused"}[rejects]
	return s.until("connections of "+h.name+", with "+s.pod.name+", "+way+" "+name+" are "+how, func() {
		change(-1)
		calm()
	})
}

func (s *strike) nodeHosts() (hosts []*host) {
	for _, n := range s.w.kube.nodes {
		hosts = append(hosts, n.host)
	}
	return hosts
}

func isolateNode(s *strike) bool {
	if s.IntN(4) == 0 {
		return s.cut(s.pod.node.host, s.nodeHosts(), "the other nodes")
	}
	return s.cut(s.pod.node.host, append(s.nodeHosts(), s.w.kube.control, s.w.operator.host), "everything")
}

func (s *strike) otherHost() *host {
	for {
		if other := oneOf(s.Rand, append(s.nodeHosts(), s.w.operator.host, s.w.kube.control)...); other != s.pod.node.host {
			return other
		}
	}
}

func cutLink(s *strike) bool {
	other := s.otherHost()
	return s.cut(s.pod.node.host, []*host{other}, other.name)
}

// partMembers cuts a member off from the others of its shard.
func partMembers(s *strike) bool {
	var others []*host
	for _, p := range sorted(s.w.kube.pods) {
		if p.set == s.pod.set && p.node != nil && p.node != s.pod.node && !slices.Contains(others, p.node.host) {
			others = append(others, p.node.host)
		}
	}
	return len(others) > 0 && s.cut(s.pod.node.host, others, "the rest of its shard")
}

// splitNetwork drops connections between any hosts, so that each has its own idea of who is left.
func splitNetwork(s *strike) bool {
	hosts := append(s.nodeHosts(), s.w.operator.host)
	var paths []*path
	var described []string
	for i, a := range hosts {
		for _, b := range hosts[:i] {
			switch s.IntN(7) {
			case 0, 1:
				paths, described = append(paths, s.w.path(a, b), s.w.path(b, a)), append(described, a.name+" with "+b.name)
			case 2:
				paths, described = append(paths, s.w.path(a, b)), append(described, a.name+" to "+b.name)
			case 3:
				paths, described = append(paths, s.w.path(b, a)), append(described, b.name+" to "+a.name)
			}
		}
	}
	return s.changePaths("connections are dropped: "+strings.Join(described, ", "), hosts, paths, path{drops: 1})
}

// changePaths adds to what is wrong with some paths between the given hosts.
func (s *strike) changePaths(what string, hosts []*host, paths []*path, by path) bool {
	change := func(sign int) {
		for _, p := range paths {
			p.drops, p.delay = p.drops+sign*by.drops, p.delay+time.Duration(sign)*by.delay
		}
	}
	change(1)
	calm := s.troubling(hosts...)
	return s.until(what, func() {
		change(-1)
		calm()
	})
}

func (s *strike) slow(others []*host, name string) bool {
	h, delay := s.pod.node.host, oneOf(s.Rand, 100*ms, 400*ms, 2*time.Second, 5*time.Second)
	var paths []*path
	for _, other := range others {
		if other != h {
			paths = append(paths, s.w.path(h, other), s.w.path(other, h))
		}
	}
	what := "messages between " + h.name + ", with " + s.pod.name + ", and " + name + " take " + delay.String()
	return s.changePaths(what, append(others, h), paths, path{delay: delay})
}

func slowLink(s *strike) bool {
	other := s.otherHost()
	return s.slow([]*host{other}, other.name)
}

func slowNode(s *strike) bool { return s.slow(append(s.nodeHosts(), s.w.operator.host), "everything") }
