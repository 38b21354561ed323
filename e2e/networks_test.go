//go:build sweep

package e2e

import (
	"os"
	"testing"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// TestNetwork is short, so that `make e2e-networks` can run it on one cluster after another.
// VALKEEPER_IP_FAMILY, if set, is the instances' access.ipFamily.
func TestNetwork(t *testing.T) {
	family := os.Getenv("VALKEEPER_IP_FAMILY")
	fw.ForEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
		spec := []string{fw.ArchSpec(arch)}
		if arch == v1alpha1.ArchFailover {
			spec = append(spec, fw.WithTLS)
		}
		if family != "" {
			spec = append(spec, "access: {ipFamily: "+family+"}")
		}
		in := fw.NewInstance(t, spec...)
		seeded := in.Seed(t)
		if family != "" {
			for _, name := range append(in.MemberNames(t), in.Name) {
				fw.Require(t, fw.Equal("the family of Service "+name, string(fw.Must(in.NS.Service(name))(t).Spec.IPFamilies[0]), family))
			}
		}
		fw.Step(t, "forms", func(t *testing.T) { in.CheckReach(t, in.NS.Client(t)) })
		fw.Step(t, "hands over", func(t *testing.T) { in.UnderLedger(t, fw.OnlyReconnects, func() { in.Promote(t, in.Replica(t, 0)) }) })
		fw.Step(t, "fails over", func(t *testing.T) { failOverFor(t, in, fw.ClusterIP) })
		fw.Step(t, "is reached on NodePort", func(t *testing.T) {
			in.Expose(t, fw.NodePort)
			in.CheckReach(t, in.NS.ClientFor(t, fw.NodePort))
		})
		seeded.Verify(t)
	})
}

func TestMatrixClusterFollowsPodsToAnotherNode(t *testing.T) {
	moveMembers(t, fw.NewInstance(t, "arch: cluster", fw.WithTLS, fw.AccessSpec(fw.NodePort)))
}
