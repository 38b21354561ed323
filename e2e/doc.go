// Package e2e tests Valkeeper as its users meet it: through the Kubernetes API and client pods, on a real cluster.
//
// `make e2e` starts that cluster and names it in the environment:
//
//	VALKEEPER_KUBECONFIG   the only kubeconfig that is read; without it nothing runs
//	VALKEEPER_KUBECTL      the kubectl program
//	VALKEEPER_TESTCLUSTER  the program that powers nodes off, partitions them and prints the audit log
//
// The package framework holds what the tests share. Each test has a namespace of its own, which is
// described in the log if the test fails. Tests that stop the operator or disturb a node are not parallel, so that
// they have the cluster to themselves.
//
// The default run leaves out the tests that internal/suites lists as slow: -slow runs only those, -thorough runs both
// kinds, and -run runs everything that it matches. The build tag "sweep" adds the long suites, each with a make target:
// TestChaos…, TestMatrix…, TestOverlap…, TestLoad…, TestNetwork…, TestInterop… and TestPackaging….
package e2e
