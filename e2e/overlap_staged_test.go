//go:build sweep

package e2e

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// editUntil makes an edit, and returns as soon as the stored change is at a stage. A stage may be too short for polling.
func editUntil(t *testing.T, in *fw.Instance, spec, stage string) {
	t.Helper()
	limited, cancel := context.WithTimeout(ctx, fw.Patience)
	defer cancel()
	configMaps := fw.Kube.CoreV1().ConfigMaps(in.NS.Name)
	before := fw.Must(configMaps.Get(ctx, in.Name+"-state", metav1.GetOptions{}))(t)
	states := fw.Must(configMaps.Watch(limited, metav1.SingleObject(before.ObjectMeta)))(t)
	in.Edit(t, spec)
	for event := range states.ResultChan() {
		if stored, ok := event.Object.(*corev1.ConfigMap); ok && strings.Contains(stored.Data["state.json"], `"stage": "`+stage+`"`) {
			return
		}
	}
	t.Fatalf("%q never came to the stage %s", spec, stage)
}

func TestOverlapChangeIsRevertedAtEachStage(t *testing.T) {
	fw.ForEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
		in := fw.NewInstance(t, fw.ArchSpec(arch))
		seeded, before := in.Seed(t), in.Incarnations(t)
		reverted := func(edit, revert, size string, stages ...string) {
			for _, stage := range stages {
				fw.Step(t, edit+" at "+stage, func(t *testing.T) {
					in.UnderLedger(t, fw.KeepsAcknowledged, func() {
						editUntil(t, in, edit, stage)
						in.Change(t, revert)
					})
					fw.Require(t, claimsAre(t, in, size, ""))
				})
			}
		}
		reverted(fw.WithTLS, "tls: null", "", "Prepare", "Guard", "Switch", "Release")
		fw.Require(t, errors.Join(in.NotRestartedSince(t, before), in.NS.HasNoEvent(t, v1alpha1.EventFailover)))
		reverted(fw.WithStorage, "storage: null", "", "Prepare", "Replace", "CleanUp")
		in.Change(t, fw.WithStorage)
		reverted("storage: null", fw.WithStorage, "1Gi", "Prepare", "Replace", "CleanUp")
		reverted("storage: {size: 512Mi}", "storage: {size: 1Gi}", "1Gi", "Prepare", "Replace")
		seeded.Verify(t)
	})
}

func TestOverlapPrimaryDiesDuringAChange(t *testing.T) {
	fw.ForEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
		in := fw.NewInstance(t, fw.ArchSpec(arch), "replicasPerShard: 2")
		seeded := in.Seed(t)
		for _, c := range []struct{ edit, stage string }{{bothKinds, "Switch"}, {fw.WithStorage, "Replace"}, {"storage: null", "Replace"}} {
			fw.Step(t, c.edit, func(t *testing.T) {
				primary := in.Primary(t, 0)
				in.UnderLedger(t, fw.KeepsReplicated, func() {
					editUntil(t, in, c.edit, c.stage)
					in.DeletePods(t, fw.ByForce, primary)
					in.Change(t, c.edit)
				})
			})
		}
		seeded.Verify(t)
	})
}

// The operator loses all its memory after every single write and order.
func TestOverlapOperatorCrashesAtEachStage(t *testing.T) {
	bePatient(t)
	fw.StopOperator(t)
	fw.CreateFixedStorageClass(t, "later")
	for name, spec := range map[string]string{"one pod": fw.OnePod, "failover": "arch: failover", "cluster": "arch: cluster"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ns := fw.NewNamespace(t)
			ns.RunOperator(t, "", "--crash-after-writes=1", "--crash-mode=restart")
			in := ns.CreateInstance(t, "cache", spec)
			seeded, writer := in.Seed(t), startWriter(t, in)
			in.Change(t, "tls: {port: 6380, allowPlaintext: true, trustDelay: 2s}")

			ns.Annotate(t, fw.Valkeys, in.Name, v1alpha1.AnnotationRotateInternalPasswords, "once")
			oldCA := ns.Secret(t, "cache-ca")["tls.crt"]
			ns.Delete(t, fw.Secrets, "cache-ca")
			in.AwaitStatus(t, "to have a new key and CA", func(status v1alpha1.ValkeyStatus) error {
				return errors.Join(fw.IsReady(status), fw.Equal("the changes under way", len(status.Changes), 0),
					fw.Equal("the last rotation", string(ns.Secret(t, "cache-internal")["rotated"]), "once"),
					fw.Equal("that clients trust two CAs", bytes.Count(ns.Secret(t, "cache-connection")[fw.CAKey], []byte("BEGIN")), 2),
					fw.Equal("that the CA is the old one", bytes.Equal(ns.Secret(t, "cache-tls")[fw.CAKey], oldCA), false))
			})
			for _, edit := range []string{fw.WithStorage, "storage: {storageClassName: later}", "storage: null", "tls: null"} {
				in.Change(t, edit)
			}
			in.AwaitWhole(t)
			writer.Verify(t)
			seeded.Verify(t)
			fw.Require(t, claimsAre(t, in, "", ""))
		})
	}
}
