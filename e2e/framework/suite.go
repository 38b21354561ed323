package framework

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"valkeeper.dev/valkeeper/generated/clientset/versioned"
)

// ctx stands in for t.Context, which has ended by the time a cleanup restores a node or the operator.
// Each request and command has a timeout of its own.
var ctx = context.Background()

// The cluster under test, set once by Run.
var (
	Kubeconfig  = os.Getenv("VALKEEPER_KUBECONFIG")
	Kube        kubernetes.Interface
	Valkeeper   versioned.Interface
	Workers     []string
	KubectlHome string
)

// Run connects to the cluster and runs the tests. Afterwards it checks the order of finalizers and that the operator
// never panicked.
func Run(m *testing.M) error {
	if Kubeconfig == "" {
		if os.Getenv("CI") != "" {
			return errors.New("VALKEEPER_KUBECONFIG is not set: run `make e2e`")
		}
		fmt.Println("skipped: VALKEEPER_KUBECONFIG is not set; `make e2e` starts a cluster and sets it")
		return nil
	}
	config, err := firstSite.connect(Kubeconfig)
	if err != nil {
		return err
	}
	Kube, Valkeeper = firstSite.kube(), firstSite.valkeeper()
	if err := findWorkers(); err != nil {
		return err
	}
	if KubectlHome, err = os.MkdirTemp("", "valkeeper-e2e-"); err != nil {
		return err
	}
	defer os.RemoveAll(KubectlHome)

	if finalizers, err = watchFinalizers(config); err != nil {
		return err
	}
	code := m.Run()
	err = errors.Join(printMeasurements(os.Stdout), finalizers.violations(), OperatorPanic())
	if code != 0 {
		err = errors.Join(errors.New("see above"), err)
	}
	return err
}

func findWorkers() error {
	nodes, err := Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: "!node-role.kubernetes.io/control-plane"})
	if err != nil {
		return fmt.Errorf("list the nodes: %w", err)
	}
	for _, node := range nodes.Items {
		Workers = append(Workers, node.Name)
	}
	slices.Sort(Workers)
	if len(Workers) != 3 {
		return fmt.Errorf("the tests need three worker nodes, and found %v", Workers)
	}
	return nil
}
