package framework

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Enforce has admission refuse, with a message, the requests in the namespace that match a resource rule and fail an
// expression. A namespace can have one such policy, which takes a moment to have an effect.
func (ns *Namespace) Enforce(t testing.TB, rule, expression, refusal string) (release func()) {
	t.Helper()
	manifest := fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], %[2]s}]
  validations: [{expression: %[3]q, message: %[4]s}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}`, ns.Name, rule, expression, refusal)

	release = UndoAtCleanup(t, func() { Must(KubectlWithInput(manifest, "delete", "--ignore-not-found", "--filename", "-"))(t) })
	Must(KubectlWithInput(manifest, "create", "--filename", "-"))(t)
	return release
}

// HoldDeletion has admission refuse to delete a pod, which then runs on as if its controller were slow. The returned
// function ends that, and deletes the pod.
func (ns *Namespace) HoldDeletion(t testing.TB, pod string) (deletePod func()) {
	t.Helper()
	const refusal = "a test holds this pod"
	release := ns.Enforce(t, "operations: [DELETE], resources: [pods], resourceNames: ["+pod+"]", "false", refusal)
	Eventually(t, "the policy to take effect", func() error {
		err := ns.site.kube().CoreV1().Pods(ns.Name).Delete(ctx, pod, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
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
