package framework

import (
	"strconv"
	"testing"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

const (
	// deadEnds is how many endpoints that never answer a misrouted Service has beside its pod.
	deadEnds      = 15
	routesManager = "e2e.valkeeper.dev"
)

// Misroute leaves nearly every new connection to a port of these members' Services unanswered, as when a Service still
// leads to a pod that has gone. Those connections hang on after restore.
func (in *Instance) Misroute(t testing.TB, port string, members ...string) (restore func()) {
	t.Helper()
	client, routes := in.NS.Client(t), in.NS.site.kube().DiscoveryV1().EndpointSlices(in.NS.Name)
	ip, family := in.PodIP(Must(in.Pod(client.Pod))(t)), discoveryv1.AddressTypeIPv4
	if in.ipv6 {
		family = discoveryv1.AddressTypeIPv6
	}
	for i := range deadEnds {
		deadEnd := Must(Call[int32](client, wire.PathGateStart, wire.Gate{ID: "dead end " + strconv.Itoa(i)}))(t)
		for _, member := range members {
			Must(routes.Create(ctx, &discoveryv1.EndpointSlice{
				ObjectMeta: metav1.ObjectMeta{
					GenerateName: member + "-",
					Labels:       map[string]string{discoveryv1.LabelServiceName: member, discoveryv1.LabelManagedBy: routesManager},
				},
				AddressType: family,
				Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{ip}}},
				Ports:       []discoveryv1.EndpointPort{{Name: &port, Port: &deadEnd}},
			}, metav1.CreateOptions{}))(t)
		}
	}
	return func() {
		added := metav1.ListOptions{LabelSelector: discoveryv1.LabelManagedBy + "=" + routesManager}
		Require(t, routes.DeleteCollection(ctx, metav1.DeleteOptions{}, added))
	}
}
