//go:build linux

package native

import (
	"io"
	"log"
	"net"
	"os"
)

// inheritedListener returns the socket on the host's loopback that the control plane was started with.
func inheritedListener() (net.Listener, error) {
	const firstExtraFile = 3
	socket := os.NewFile(firstExtraFile, "relay")
	defer socket.Close()
	return net.FileListener(socket)
}

// relay joins each connection that the listener accepts to a new one to target.
func relay(listener net.Listener, target string) {
	for {
		client, err := listener.Accept()
		if err != nil {
			log.Printf("the relay to the API server ended: %v", err)
			return
		}
		go func() {
			defer client.Close()
			server, err := net.Dial("tcp", target)
			if err != nil {
				return
			}
			// Errors need no report: either end learns of them when its connection closes.
			go func() {
				defer server.Close()
				_, _ = io.Copy(server, client)
			}()
			_, _ = io.Copy(client, server)
		}()
	}
}
