package operator

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestParseRefusesBadFlags(t *testing.T) {
	for args, want := range map[string]string{"run": "flags only", "--workers=0": "at least 1", "--crash-mode=hang": "exit or restart"} {
		if _, err := Parse([]string{args}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}

func TestEachScopeHasItsOwnLease(t *testing.T) {
	leases := map[string]string{}
	for _, args := range []string{"", "--namespace=a", "--namespace=b", "--selector=team=a", "--namespace=a --selector=team=a", "--lease-name=mine"} {
		options, err := Parse(strings.Fields(args))
		if other, taken := leases[options.LeaseName]; err != nil || taken {
			t.Errorf("%q shares a Lease with %q, or fails: %v", args, other, err)
		}
		leases[options.LeaseName] = args
	}
	if args, exists := leases["valkeeper"]; !exists || args != "" || leases["mine"] != "--lease-name=mine" {
		t.Errorf("the Leases are %v", leases)
	}
}

func TestCrasherCountsOnlyWritesThatChangeSomething(t *testing.T) {
	for _, c := range []struct {
		method, path   string
		status, counts int
	}{
		{http.MethodPatch, "/pods/a", http.StatusOK, 1},
		{http.MethodGet, "/pods/a", http.StatusOK, 0},
		{http.MethodPut, "/configmaps/a", http.StatusConflict, 0},
		{http.MethodPost, "/events", http.StatusCreated, 0},
		{http.MethodPut, "/leases/a", http.StatusOK, 0},
	} {
		crash := newCrasher(Options{CrashAfterWrites: 10})
		answer := roundTripper(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: c.status, Body: http.NoBody}, nil
		})
		response, err := crash.wrap(answer).RoundTrip(httptest.NewRequest(c.method, c.path, nil))
		if err != nil {
			t.Fatal(err)
		}
		response.Body.Close()
		if counted := 10 - int(crash.left.Load()); counted != c.counts {
			t.Errorf("%+v counts %d", c, counted)
		}
	}
}
