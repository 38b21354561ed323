package addons

import (
	"errors"
	"net/netip"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestAllocatorNeverRepeats(t *testing.T) {
	addresses := newAllocator(map[corev1.IPFamily]netip.Prefix{corev1.IPv4Protocol: netip.MustParsePrefix("192.0.2.0/30")})
	for _, want := range []string{"192.0.2.1", "192.0.2.2", "192.0.2.3"} {
		if got, err := addresses.next(corev1.IPv4Protocol); err != nil || got.String() != want {
			t.Fatalf("got %v, %v; want %s", got, err, want)
		}
	}
	for _, family := range []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol} {
		if _, err := addresses.next(family); !errors.Is(err, ErrPoolEmpty) {
			t.Errorf("%s: got %v, want ErrPoolEmpty", family, err)
		}
	}
}

func TestOnlyProvisionedFoldersAreDeleted(t *testing.T) {
	volumes := Volumes{Folder: func(node, volume string) string { return filepath.Join("/state", node, volume) }}
	for folder, want := range map[string]bool{"/state/node1/pvc-1": true, "/state/node1/pvc-2": false, "/home": false} {
		volume := &corev1.PersistentVolume{}
		volume.Name, volume.Spec.Local = "pvc-1", &corev1.LocalVolumeSource{Path: folder}
		if _, got := volumes.ownFolder(volume); got != want {
			t.Errorf("ownFolder(%s) = %t, want %t", folder, got, want)
		}
	}
}
