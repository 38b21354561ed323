package framework

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// HoldDeletion has admission refuse to delete a pod, which then runs on as if its controller were slow. The returned
// function ends that, and deletes the pod.
func (ns *Namespace) HoldDeletion(t testing.TB, pod string) (deletePod func()) {
	t.Helper()
	const refusal = "a test holds this pod"
	manifest := fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods], resourceNames: [%[2]s]}]
  validations: [{expression: "false", message: %[3]s}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}`, ns.Name, pod, refusal)

	release := UndoAtCleanup(t, func() { Must(KubectlWithInput(manifest, "delete", "--ignore-not-found", "--filename", "-"))(t) })
	Must(KubectlWithInput(manifest, "create", "--filename", "-"))(t)
	Eventually(t, "the policy to take effect", func() error {
		err := Kube.CoreV1().Pods(ns.Name).Delete(ctx, pod, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
		return Matches("the answer to a dry run", OrError("deleted", err), refusal)
	})
	return func() {
		t.Helper()
		release()
		Eventually(t, pod+" to be deleted", func() error {
			_, err := ns.Kubectl("delete", "pod", pod, "--ignore-not-found", "--wait=false")
			return err
		})
	}
}
