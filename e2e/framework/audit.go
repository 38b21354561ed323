package framework

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"
)

// QuietWindow is how long the operator has to leave a converged namespace alone.
const QuietWindow = 12 * time.Second

// APICall is the part of an audit event that the tests read.
type APICall struct {
	Verb       string
	RequestURI string
	Received   time.Time `json:"requestReceivedTimestamp"`
	User       struct{ Username string }
	ObjectRef  struct{ Namespace string }
}

// lastOperatorCall finds the operator's latest request about the namespace in the API server's audit log.
func (ns *Namespace) lastOperatorCall(t testing.TB) APICall {
	t.Helper()
	var last APICall
	for line := range strings.Lines(TestCluster(t, "audit-log")) {
		// A line without its end is still being written.
		if !strings.Contains(line, ns.Name) || !strings.HasSuffix(line, "\n") {
			continue
		}
		var call APICall
		Require(t, json.Unmarshal([]byte(line), &call))
		if call.User.Username == "system:serviceaccount:"+OperatorNamespace+":"+OperatorName &&
			call.ObjectRef.Namespace == ns.Name && call.Received.After(last.Received) {
			last = call
		}
	}
	if last.Received.IsZero() {
		t.Fatalf("the audit log shows no request of the operator in %s, so it cannot show silence", ns.Name)
	}
	return last
}

// ExpectQuiet shows that the operator falls silent: no API call and no log line for a whole window. The first window
// may hold the tail of earlier work, such as a late Event. The second may not.
func (ns *Namespace) ExpectQuiet(t testing.TB) {
	t.Helper()
	observe := func() error {
		call, lines := ns.lastOperatorCall(t), len(ns.OperatorLog())
		time.Sleep(QuietWindow)
		if last := ns.lastOperatorCall(t); last != call {
			return fmt.Errorf("at rest, the operator called %s %s", last.Verb, last.RequestURI)
		}
		if log := ns.OperatorLog(); len(log) > lines {
			return fmt.Errorf("at rest, the operator logged %s", log[len(log)-1])
		}
		return nil
	}
	if err := observe(); err != nil {
		t.Logf("still settling: %v", err)
		Require(t, observe())
	}
}
