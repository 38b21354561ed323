package framework

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"valkeeper.dev/valkeeper/generated/clientset/versioned"
)

// site is one Kubernetes cluster. Whatever takes no Namespace, such as a fault of a node, is about the first.
type site int

const (
	firstSite site = iota
	secondSite
)

type connection struct {
	kubeconfig string
	kube       kubernetes.Interface
	valkeeper  versioned.Interface
	untyped    dynamic.Interface
}

var connections [secondSite + 1]connection

func (s site) kube() kubernetes.Interface { return connections[s].kube }

func (s site) valkeeper() versioned.Interface { return connections[s].valkeeper }

// connect returns a configuration without a timeout, for watches.
func (s site) connect(kubeconfig string) (*rest.Config, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", kubeconfig, err)
	}
	config.QPS = -1
	limited := rest.CopyConfig(config)
	limited.Timeout = time.Minute
	kube, kubeErr := kubernetes.NewForConfig(limited)
	valkeeper, valkeeperErr := versioned.NewForConfig(limited)
	untyped, untypedErr := dynamic.NewForConfig(limited)
	connections[s] = connection{kubeconfig, kube, valkeeper, untyped}
	return config, errors.Join(kubeErr, valkeeperErr, untypedErr)
}

var connectSecondSite = sync.OnceValue(func() error {
	kubeconfig := os.Getenv("VALKEEPER_SECOND_KUBECONFIG")
	if kubeconfig == "" {
		return errors.New("there is no second cluster: run `make e2e-sites`")
	}
	_, err := secondSite.connect(kubeconfig)
	return err
})

// NewSecondSiteNamespace is NewNamespace in another cluster, which has its own operator. The pods of each cluster reach
// the node ports and load balancers of the other, and nothing else there.
func NewSecondSiteNamespace(t testing.TB) *Namespace {
	t.Helper()
	Require(t, connectSecondSite())
	t.Cleanup(func() { Require(t, secondSite.operatorPanic()) })
	return secondSite.newNamespace(t)
}

// LoseFirstSite powers off every node of the first cluster, until restore is called or the test ends.
func LoseFirstSite(t testing.TB) (restore func()) {
	t.Helper()
	restore = UndoAtCleanup(t, func() {
		for _, node := range Workers {
			TestCluster(t, "power-on", node)
		}
		for _, node := range Workers {
			AwaitNode(t, node)
		}
	})
	// The first node carries the load balancers, so the other site sees them all go at once.
	for _, node := range Workers {
		TestCluster(t, "power-off", node)
	}
	return restore
}
