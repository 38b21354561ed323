package metrics

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const (
	verbWatch = "watch"
	// noAnswer is the code of a request that failed before the API server gave a status.
	noAnswer = "error"
	// noResource is the resource of discovery, /version and the like.
	noResource = "none"
)

type requests struct {
	total    *prometheus.CounterVec
	duration *prometheus.HistogramVec
}

func newRequests(factory promauto.Factory) *requests {
	return &requests{
		total: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "valkeeper_api_requests_total", Help: "Requests to the Kubernetes API. A watch counts once, when it opens.",
		}, []string{"verb", "resource", "code"}),
		duration: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: "valkeeper_api_request_duration_seconds", Help: "Time until the Kubernetes API began its answer, watches apart.",
			Buckets: []float64{.005, .025, .1, .25, 1, 2.5, 10},
		}, []string{"verb"}),
	}
}

// WrapTransport counts and times the requests of a Kubernetes client. It is for rest.Config.Wrap.
func (m *Metrics) WrapTransport(next http.RoundTripper) http.RoundTripper {
	return &transport{requests: m.requests, next: next}
}

type transport struct {
	*requests
	next http.RoundTripper
}

func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	start := time.Now()
	response, err := t.next.RoundTrip(request)
	code := noAnswer
	if err == nil {
		code = strconv.Itoa(response.StatusCode)
	}
	resource, collection := resourceOf(request.URL.Path)
	verb := verbOf(request, collection)
	t.total.WithLabelValues(verb, resource, code).Inc()
	if verb != verbWatch {
		t.duration.WithLabelValues(verb).Observe(time.Since(start).Seconds())
	}
	return response, err
}

// WrappedRoundTripper lets client-go reach the connections below, to close them.
func (t *transport) WrappedRoundTripper() http.RoundTripper { return t.next }

// resourceOf names a path's resource as RBAC does, such as pods or pods/resize. No object's name or namespace gets
// through, so the number of series is bounded.
func resourceOf(path string) (resource string, collection bool) {
	parts := strings.Split(strings.Trim(path, "/"), "/")
	// An API server behind a proxy has a prefix before its own paths.
	root := slices.IndexFunc(parts, func(part string) bool { return part == "api" || part == "apis" })
	if root < 0 {
		return noResource, false
	}
	afterVersion := root + 2
	if parts[root] == "apis" {
		afterVersion++
	}
	parts = parts[min(afterVersion, len(parts)):]
	if len(parts) > 2 && parts[0] == "namespaces" {
		parts = parts[2:]
	}
	switch len(parts) {
	case 0:
		return noResource, false
	case 1, 2:
		return parts[0], len(parts) == 1
	default:
		return parts[0] + "/" + parts[2], false
	}
}

// verbOf names a request's verb as RBAC does.
func verbOf(request *http.Request, collection bool) string {
	switch method := request.Method; {
	case method == http.MethodGet && request.URL.Query().Get("watch") == "true":
		return verbWatch
	case method == http.MethodGet && collection:
		return "list"
	case method == http.MethodPost:
		return "create"
	case method == http.MethodPut:
		return "update"
	case method == http.MethodDelete && collection:
		return "deletecollection"
	default:
		return strings.ToLower(method)
	}
}
