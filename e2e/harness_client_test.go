package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/rand"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

// restrictedContainer is the security context that restricted Pod Security asks of a container.
const restrictedContainer = `{runAsNonRoot: true, runAsUser: 65532, allowPrivilegeEscalation: false,
  capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}`

// client is a pod that runs the program in ./client.
type client struct{ namespace, pod string }

// client returns the client on the first worker, which only tests without clients power off or cut off.
func (ns *namespace) client(t testing.TB) *client {
	t.Helper()
	return ns.clientOn(t, workers[0])
}

func (ns *namespace) clientOn(t testing.TB, node string) *client {
	t.Helper()
	return ns.startClient(t, "client-"+node, node, "")
}

// startClient starts the pod on first use, with a further fragment of its spec.
func (ns *namespace) startClient(t testing.TB, pod, node, spec string) *client {
	t.Helper()
	if c, found := ns.clients[pod]; found {
		return c
	}
	c := &client{namespace: ns.name, pod: pod}
	require(t, ns.create(t, pods, c.pod, spec, fmt.Sprintf(`{nodeName: %s, terminationGracePeriodSeconds: 1, containers: [
  {name: client, image: "valkeeper.dev/e2e-client:dev", imagePullPolicy: IfNotPresent, command: [/client], securityContext: %s}]}`,
		node, restrictedContainer)))
	eventually(t, "the client to answer", func() error { return c.order(wire.PathPing, struct{}{}) })
	ns.clients[pod] = c
	return c
}

// serverError came from Valkey or from the way to it, unlike an error in reaching the client pod.
type serverError string

func (e serverError) Error() string { return string(e) }

func call[Result any](c *client, path string, request any) (Result, error) {
	var response wire.Response[Result]
	body, err := json.Marshal(request)
	if err != nil {
		return response.Result, err
	}
	reply, err := kube.CoreV1().RESTClient().Post().Namespace(c.namespace).Resource("pods").
		Name(fmt.Sprintf("%s:%d", c.pod, wire.Port)).SubResource("proxy").Suffix(path).Body(body).DoRaw(ctx)
	if err != nil {
		return response.Result, fmt.Errorf("call %s on %s: %w: %s", path, c.pod, err, reply)
	}
	if err := json.Unmarshal(reply, &response); err != nil {
		return response.Result, fmt.Errorf("decode the reply to %s: %w", path, err)
	}
	if response.Error != "" {
		return response.Result, serverError(response.Error)
	}
	return response.Result, nil
}

// order makes a call that has no result.
func (c *client) order(path string, request any) error {
	_, err := call[struct{}](c, path, request)
	return err
}

func (c *client) do(target wire.Target, args ...string) ([]string, error) {
	return call[[]string](c, wire.PathDo, wire.Command{Target: target, Args: args})
}

// answers runs a command, and matches the words of the reply, or the server's error, against the pattern.
func (c *client) answers(target wire.Target, command, pattern string) error {
	words, err := c.do(target, strings.Fields(command)...)
	if err != nil && !errors.As(err, new(serverError)) {
		return err
	}
	what := fmt.Sprintf("the answer of %s to %s as %q", target.Address, command, target.Username)
	return matches(what, orError(strings.Join(words, " "), err), pattern)
}

// heldConnection is never dialled again, so it shows whether the server has closed it.
type heldConnection struct {
	client *client
	id     string
}

func (c *client) hold(t testing.TB, target wire.Target) heldConnection {
	t.Helper()
	held := heldConnection{client: c, id: rand.String(8)}
	require(t, c.order(wire.PathHold, wire.Connection{ID: held.id, Target: target}))
	return held
}

func (h heldConnection) isOpen() error {
	words, err := call[[]string](h.client, wire.PathDoHeld, wire.HeldCommand{ID: h.id, Args: []string{"PING"}})
	return matches("the answer on the held connection", orError(strings.Join(words, " "), err), pong)
}

func (h heldConnection) awaitClosed(t testing.TB) {
	t.Helper()
	eventually(t, "the server to close the connection", func() error {
		words, err := call[[]string](h.client, wire.PathDoHeld, wire.HeldCommand{ID: h.id, Args: []string{"PING"}})
		return matches("the answer to PING", orError(strings.Join(words, " "), err), "EOF|connection reset|broken pipe")
	})
}
