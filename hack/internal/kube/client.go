// Package kube is a client for the core API group only.
// The full clientset would add minutes to the first build of the tooling.
package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Client talks to one API server.
type Client struct {
	*rest.RESTClient
}

// Connect reads the given kubeconfig and no other.
func Connect(kubeconfig string) (Client, error) {
	file, err := clientcmd.LoadFromFile(kubeconfig)
	if err != nil {
		return Client{}, err
	}
	config, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if err != nil {
		return Client{}, fmt.Errorf("read %s: %w", kubeconfig, err)
	}
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		return Client{}, err
	}
	config.APIPath = "/api"
	config.GroupVersion = &corev1.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.QPS = -1
	client, err := rest.RESTClientFor(config)
	return Client{client}, err
}

// Ready reports why the API server does not serve, if it does not.
func (c Client) Ready(ctx context.Context) error {
	return c.Get().AbsPath("/readyz").Timeout(20 * time.Second).MaxRetries(0).Do(ctx).Error()
}

// Nodes lists the nodes, the control plane's included if it has one.
func (c Client) Nodes(ctx context.Context) ([]corev1.Node, error) {
	var list corev1.NodeList
	err := c.Get().Resource("nodes").Do(ctx).Into(&list)
	return list.Items, err
}

// IsWorker tells the nodes that run workloads from that of the control plane.
func IsWorker(node corev1.Node) bool {
	_, controlPlane := node.Labels["node-role.kubernetes.io/control-plane"]
	return !controlPlane
}

// APIServerAddresses returns the addresses behind the Service "kubernetes".
func (c Client) APIServerAddresses(ctx context.Context) ([]string, error) {
	content, err := c.Get().AbsPath("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes").DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	var slice discoveryv1.EndpointSlice
	if err := json.Unmarshal(content, &slice); err != nil {
		return nil, err
	}
	var addresses []string
	for _, endpoint := range slice.Endpoints {
		addresses = append(addresses, endpoint.Addresses...)
	}
	return addresses, nil
}
