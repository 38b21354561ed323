//go:build sweep

package e2e

import (
	"os"
	"testing"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// TestNetwork is short, so that `make e2e-networks` can run it on one cluster after another.
// VALKEEPER_IP_FAMILY, if set, is the instances' access.ipFamily.
func TestNetwork(t *testing.T) {
	family := os.Getenv("VALKEEPER_IP_FAMILY")
	forEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
		spec := []string{archSpec(arch)}
		if arch == v1alpha1.ArchFailover {
			spec = append(spec, withTLS)
		}
		if family != "" {
			spec = append(spec, "access: {ipFamily: "+family+"}")
		}
		in := newInstance(t, spec...)
		seeded := in.seed(t)
		if family != "" {
			for _, name := range append(in.memberNames(t), in.name) {
				require(t, equal("the family of Service "+name, string(must(in.ns.service(name))(t).Spec.IPFamilies[0]), family))
			}
		}
		step(t, "forms", func(t *testing.T) { in.checkReach(t, in.ns.client(t)) })
		step(t, "fails over", func(t *testing.T) { failOverFor(t, in, clusterIP) })
		step(t, "is reached on NodePort", func(t *testing.T) {
			in.expose(t, nodePort)
			in.checkReach(t, in.ns.clientFor(t, nodePort))
		})
		seeded.verify(t)
	})
}

func TestMatrixClusterFollowsPodsToAnotherNode(t *testing.T) {
	moveMembers(t, newInstance(t, "arch: cluster", withTLS, accessSpec(nodePort)))
}
