package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"
)

// quietWindow is how long the operator has to leave a converged namespace alone.
const quietWindow = 12 * time.Second

// apiCall is the part of an audit event that the tests read.
type apiCall struct {
	Verb       string
	RequestURI string
	Received   time.Time `json:"requestReceivedTimestamp"`
	User       struct{ Username string }
	ObjectRef  struct{ Namespace string }
}

// lastOperatorCall finds the operator's latest request about the namespace in the API server's audit log.
func (ns *namespace) lastOperatorCall(t testing.TB) apiCall {
	t.Helper()
	var last apiCall
	for line := range strings.Lines(testCluster(t, "audit-log")) {
		// A line without its end is still being written.
		if !strings.Contains(line, ns.name) || !strings.HasSuffix(line, "\n") {
			continue
		}
		var call apiCall
		require(t, json.Unmarshal([]byte(line), &call))
		if call.User.Username == "system:serviceaccount:"+operatorNamespace+":"+operatorName &&
			call.ObjectRef.Namespace == ns.name && call.Received.After(last.Received) {
			last = call
		}
	}
	if last.Received.IsZero() {
		t.Fatalf("the audit log shows no request of the operator in %s, so it cannot show silence", ns.name)
	}
	return last
}

// expectQuiet shows that the operator falls silent: no API call and no log line for a whole window. The first window
// may hold the tail of earlier work, such as a late Event. The second may not.
func (ns *namespace) expectQuiet(t testing.TB) {
	t.Helper()
	observe := func() error {
		call, lines := ns.lastOperatorCall(t), len(ns.operatorLog())
		time.Sleep(quietWindow)
		if last := ns.lastOperatorCall(t); last != call {
			return fmt.Errorf("at rest, the operator called %s %s", last.Verb, last.RequestURI)
		}
		if log := ns.operatorLog(); len(log) > lines {
			return fmt.Errorf("at rest, the operator logged %s", log[len(log)-1])
		}
		return nil
	}
	if err := observe(); err != nil {
		t.Logf("still settling: %v", err)
		require(t, observe())
	}
}
