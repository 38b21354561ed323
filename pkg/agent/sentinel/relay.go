package sentinel

import (
	"io"
	"net"
	"slices"

	"valkeeper.dev/valkeeper/pkg/internal/agent/forward"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// A Sentinel gives every client the addresses that it watches, which under TLS are those of the TLS ports. So where plain
// clients are served too, the agent takes their connections, and puts the plain ports into the Sentinel's replies.

// mostRelayed is Sentinel's own default for maxclients.
const mostRelayed = 10_000

// syncRelay opens or closes the plain port. No Sentinel may be running, since that may have had the port.
func (a *agent) syncRelay(bundle *protocol.Bundle) (err error) {
	wanted := bundle.TLS != nil && bundle.TLS.AllowPlaintext
	switch {
	case !wanted && a.plain != nil:
		err, a.plain = a.plain.Close(), nil
	case wanted && a.plain == nil:
		if a.plain, err = net.ListenTCP("tcp", &net.TCPAddr{Port: protocol.SentinelPort}); err == nil {
			go a.accept(a.plain)
		}
	}
	return err
}

func (a *agent) accept(plain *net.TCPListener) {
	places := make(chan struct{}, mostRelayed)
	forward.Accept(plain, func(client *net.TCPConn) {
		places <- struct{}{}
		go func() {
			a.relay(client)
			<-places
		}()
	})
}

// relay lasts until either side closes. The client logs in to the Sentinel itself.
func (a *agent) relay(client net.Conn) {
	defer func() { _ = client.Close() }()
	server, err := net.Dial("unix", a.Socket())
	if err != nil {
		return // It is restarting, and the client tries another.
	}
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	_ = valkey.TranslatePorts(client, server, func() map[int]int { return plainPorts(a.Bundles.Current()) })
}

// plainPorts maps the TLS port of each member and Sentinel to its plain one.
func plainPorts(bundle *protocol.Bundle) map[int]int {
	pods := slices.Clone(bundle.Sentinels)
	for _, group := range bundle.Groups {
		pods = append(pods, group.Members...)
	}
	ports := map[int]int{}
	for _, pod := range pods {
		if pod.PlainPort != 0 {
			ports[pod.Endpoint.Port] = pod.PlainPort
		}
	}
	return ports
}
