package operator

import (
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
)

const (
	crashExit    = "exit"
	crashRestart = "restart"
	crashCode    = 3
)

// crasher ends the process right after its nth write, to prove that a reconcile can be cut short anywhere.
type crasher struct {
	left    atomic.Int64
	restart bool
}

func newCrasher(o Options) *crasher {
	c := &crasher{restart: o.CrashMode == crashRestart}
	c.left.Store(int64(o.CrashAfterWrites))
	return c
}

// wrote counts one write. With no limit set the count starts at zero, and so never reaches it.
func (c *crasher) wrote() {
	if c.left.Add(-1) != 0 {
		return
	}
	if self, err := os.Executable(); err == nil && c.restart {
		_ = syscall.Exec(self, os.Args, os.Environ()) // It returns only if it fails, and then exiting is as good.
	}
	os.Exit(crashCode)
}

// wrap counts the API writes that change what the operator would do next.
func (c *crasher) wrap(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(request *http.Request) (*http.Response, error) {
		response, err := next.RoundTrip(request)
		path := request.URL.Path
		if err == nil && request.Method != http.MethodGet && response.StatusCode < http.StatusMultipleChoices &&
			!strings.Contains(path, "/events") && !strings.Contains(path, "/leases") {
			c.wrote()
		}
		return response, err
	})
}

type roundTripper func(*http.Request) (*http.Response, error)

func (r roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return r(request) }
