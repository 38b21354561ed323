package framework

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/rand"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

// RestrictedContainer is the security context that restricted Pod Security asks of a container.
const RestrictedContainer = `{runAsNonRoot: true, runAsUser: 65532, allowPrivilegeEscalation: false,
  capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}`

// Client is a pod that runs the program in e2e/client.
type Client struct {
	Namespace, Pod string
	site           site
}

// Client returns the client on the first worker, which tests that use clients never power off or partition.
func (ns *Namespace) Client(t testing.TB) *Client {
	t.Helper()
	return ns.ClientOn(t, Workers[0])
}

// ClientOn returns the client on that node, and starts it on first use.
func (ns *Namespace) ClientOn(t testing.TB, node string) *Client {
	t.Helper()
	return ns.startClient(t, "client-"+node, node, "")
}

// startClient starts the pod on first use, with a further fragment of its spec.
func (ns *Namespace) startClient(t testing.TB, pod, node, spec string) *Client {
	t.Helper()
	if c, found := ns.Clients[pod]; found {
		return c
	}
	c := &Client{Namespace: ns.Name, Pod: pod, site: ns.site}
	Require(t, ns.Create(t, Pods, c.Pod, spec, fmt.Sprintf(`{nodeName: %s, terminationGracePeriodSeconds: 1, containers: [
  {name: client, image: "valkeeper.dev/e2e-client:dev", imagePullPolicy: IfNotPresent, command: [/client], securityContext: %s}]}`,
		node, RestrictedContainer)))
	Eventually(t, "the client to answer", func() error { return c.Order(wire.PathPing, struct{}{}) })
	ns.Clients[pod] = c
	return c
}

// serverError is an error between the client pod and Valkey, as opposed to one in reaching the client pod.
type serverError string

func (e serverError) Error() string { return string(e) }

// Call sends a request to the program in the client pod, and decodes its result.
func Call[Result any](c *Client, path string, request any) (Result, error) {
	var response wire.Response[Result]
	body, err := json.Marshal(request)
	if err != nil {
		return response.Result, err
	}
	reply, err := c.site.kube().CoreV1().RESTClient().Post().Namespace(c.Namespace).Resource("pods").
		Name(fmt.Sprintf("%s:%d", c.Pod, wire.Port)).SubResource("proxy").Suffix(path).Body(body).DoRaw(ctx)
	if err != nil {
		return response.Result, fmt.Errorf("call %s on %s: %w: %s", path, c.Pod, err, reply)
	}
	if err := json.Unmarshal(reply, &response); err != nil {
		return response.Result, fmt.Errorf("decode the reply to %s: %w", path, err)
	}
	if response.Error != "" {
		return response.Result, serverError(response.Error)
	}
	return response.Result, nil
}

// Order makes a call that has no result.
func (c *Client) Order(path string, request any) error {
	_, err := Call[struct{}](c, path, request)
	return err
}

// Do runs a Valkey command, and returns the flattened reply.
func (c *Client) Do(target wire.Target, args ...string) ([]string, error) {
	return Call[[]string](c, wire.PathDo, wire.Command{Target: target, Args: args})
}

// Answers runs a command, and matches the words of the reply, or the server's error, against the pattern.
func (c *Client) Answers(target wire.Target, command, pattern string) error {
	words, err := c.Do(target, strings.Fields(command)...)
	if err != nil && !errors.As(err, new(serverError)) {
		return err
	}
	what := fmt.Sprintf("the answer of %s to %s as %q", target.Address, command, target.Username)
	return Matches(what, OrError(strings.Join(words, " "), err), pattern)
}

// HeldConnection is never dialled again, so it shows whether the server has closed it.
type HeldConnection struct {
	client *Client
	id     string
}

// Hold opens a connection and keeps it open.
func (c *Client) Hold(t testing.TB, target wire.Target) HeldConnection {
	t.Helper()
	held := HeldConnection{client: c, id: rand.String(8)}
	Require(t, c.Order(wire.PathHold, wire.Connection{ID: held.id, Target: target}))
	return held
}

// Answers runs a command, and matches the words of the reply, or any error, against the pattern.
func (h HeldConnection) Answers(pattern string, args ...string) error {
	words, err := Call[[]string](h.client, wire.PathDoHeld, wire.HeldCommand{ID: h.id, Args: args})
	return Matches("the answer to "+args[0]+" on the held connection", OrError(strings.Join(words, " "), err), pattern)
}

// IsOpen passes if the server still answers on the connection.
func (h HeldConnection) IsOpen() error { return h.Answers(Pong, "PING") }

// AwaitClosed waits until the server has closed the connection.
func (h HeldConnection) AwaitClosed(t testing.TB) {
	t.Helper()
	Eventually(t, "the server to close the connection", func() error { return h.Answers("EOF|connection reset|broken pipe", "PING") })
}
