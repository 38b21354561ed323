package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"valkeeper.dev/valkeeper/generated/clientset/versioned"
)

// ctx stands in for t.Context, which has ended by the time a cleanup restores a node or the operator.
// Each request and command has a timeout of its own.
var ctx = context.Background()

// The cluster under test, set once by TestMain.
var (
	kubeconfig  = os.Getenv("VALKEEPER_KUBECONFIG")
	kube        kubernetes.Interface
	valkeeper   versioned.Interface
	untyped     dynamic.Interface
	workers     []string
	kubectlHome string
)

func TestMain(m *testing.M) {
	if err := runSuite(m); err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		os.Exit(1)
	}
}

func runSuite(m *testing.M) error {
	if kubeconfig == "" {
		if os.Getenv("CI") != "" {
			return errors.New("VALKEEPER_KUBECONFIG is not set: run `make e2e`")
		}
		fmt.Println("skipped: VALKEEPER_KUBECONFIG is not set; `make e2e` starts a cluster and sets it")
		return nil
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return fmt.Errorf("read %s: %w", kubeconfig, err)
	}
	config.QPS = -1
	if err := connect(config); err != nil {
		return err
	}
	if kubectlHome, err = os.MkdirTemp("", "valkeeper-e2e-"); err != nil {
		return err
	}
	defer os.RemoveAll(kubectlHome)

	finalizers, err := watchFinalizers(config)
	if err != nil {
		return err
	}
	code := m.Run()
	err = errors.Join(printMeasurements(os.Stdout), finalizers.violations(), operatorPanic())
	if code != 0 {
		err = errors.Join(errors.New("see above"), err)
	}
	return err
}

func connect(config *rest.Config) (err error) {
	config = rest.CopyConfig(config)
	config.Timeout = time.Minute
	if kube, err = kubernetes.NewForConfig(config); err != nil {
		return err
	}
	if valkeeper, err = versioned.NewForConfig(config); err != nil {
		return err
	}
	if untyped, err = dynamic.NewForConfig(config); err != nil {
		return err
	}

	nodes, err := kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: "!node-role.kubernetes.io/control-plane"})
	if err != nil {
		return fmt.Errorf("list the nodes: %w", err)
	}
	for _, node := range nodes.Items {
		workers = append(workers, node.Name)
	}
	slices.Sort(workers)
	if len(workers) != 3 {
		return fmt.Errorf("the tests need three worker nodes, and found %v", workers)
	}
	return nil
}
