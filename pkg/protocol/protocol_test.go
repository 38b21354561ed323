package protocol

import (
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"
)

// fakeAgent answers as member "a" on loopback, and refuses every order.
func fakeAgent(t *testing.T, keys Keys) *httptest.Server {
	t.Helper()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == PathOrder {
			w.WriteHeader(http.StatusConflict)
		}
		_, _ = io.WriteString(w, `{"member":"a","fromALaterRelease":true}`)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Listener = tls.NewListener(server.Listener, ServerTLS(func() Keys { return keys }))
	server.Start()
	t.Cleanup(server.Close)
	return server
}

func TestOnlyHoldersOfAKeyTalk(t *testing.T) {
	for name, c := range map[string]struct {
		caller, agent Keys
		talk          bool
	}{
		"one instance":         {Keys{"old"}, Keys{"old"}, true},
		"two instances":        {Keys{"ours"}, Keys{"theirs"}, false},
		"no key":               {nil, Keys{"old"}, false},
		"caller a step ahead":  {Keys{"new", "old"}, Keys{"old", "new"}, true},
		"caller a step behind": {Keys{"old", "new"}, Keys{"new", "old"}, true},
		"agent missed a step":  {Keys{"new", "old"}, Keys{"old"}, true},
		"caller missed a step": {Keys{"old", "new"}, Keys{"new"}, true},
		"dropped key":          {Keys{"old"}, Keys{"new"}, false},
	} {
		client := NewClient(fakeAgent(t, c.agent).Listener.Addr().String(), c.caller)
		// A refused key must never read as a server that is known to be down.
		if _, err := client.Report(t.Context()); (err == nil) != c.talk || IsNotListening(err) {
			t.Errorf("%s: %v", name, err)
		}
		client.Close()
	}
}

func TestThePublicNameIsNoCredential(t *testing.T) {
	config, err := Key("theirs").tlsConfig()
	if err != nil {
		t.Fatal(err)
	}
	ours, _ := Key("ours").tlsConfig()
	config.ServerName, config.RootCAs = ours.ServerName, ours.RootCAs
	client := http.Client{Transport: &http.Transport{TLSClientConfig: config}}
	if response, err := client.Get("https://" + fakeAgent(t, Keys{"ours"}).Listener.Addr().String() + PathReport); err == nil {
		_ = response.Body.Close()
		t.Error("the agent answered")
	}
}

func TestLinkTellsRefusalsStrangersAndClosedPorts(t *testing.T) {
	agent := fakeAgent(t, Keys{"key"})
	link := &Link{Client: NewClient(agent.Listener.Addr().String(), Keys{"key"}), Name: "b"}
	if _, refused := errors.AsType[*RefusalError](link.Order(t.Context(), Order{Dismiss: true})); !refused {
		t.Error("a conflict is no refusal")
	}
	if report, err := link.Look(t.Context(), time.Minute); report != nil || err == nil {
		t.Errorf("another member's report is taken: %+v", report)
	}
	link.Close()
	agent.Close()
	if _, err := link.Look(t.Context(), time.Minute); !IsNotListening(err) {
		t.Errorf("a closed port gives %v", err)
	}
}

// Old and new agents must derive the same values.
func TestDerivationsNeverChange(t *testing.T) {
	key := Key("key")
	if got := key.Password(ReplicationAccount); got != "5cc572b9c51e2a18f458f7486c1970ca9f82ccf27faebb61b711e13482a83d99" {
		t.Errorf("the password is %s", got)
	}
	if got := key.serverName(); got != "052e4a06dc3087d1.valkeeper" {
		t.Errorf("the name is %s", got)
	}
	if hashes := (Keys{"next", key}).Account(ReplicationAccount).Hashes; len(hashes) != 2 || !slices.Contains(hashes, HashPassword(key.Password(ReplicationAccount))) {
		t.Errorf("a rotation's account has the hashes %q", hashes)
	}
}
