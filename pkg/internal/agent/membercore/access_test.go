package membercore

import (
	"strings"
	"testing"

	"valkeeper.dev/valkeeper/internal/servertest"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

func TestNoRuleLetsAClientOfAStandbyWrite(t *testing.T) {
	server := servertest.Start(t, nil)
	for _, rules := range [][]string{{"~*", "+@all"}, {"allkeys", "+get", "+set", "+function|flush"}, {"+get", "~*", "(~* +@all)"}} {
		account := ClientAccounts(&protocol.Bundle{Access: protocol.ReadOnly, Accounts: []protocol.Account{{Name: "app", Rules: rules}}})[0]
		if err := server(append([]string{"ACL", "SETUSER", "app", "reset"}, account.Rules...)...).Error(); err != nil {
			t.Fatal(err)
		}
		for command, want := range map[string]bool{"GET key": true, "SET key value": false, "FUNCTION FLUSH": false, "FLUSHALL": false} {
			if answer, _ := server(strings.Fields("ACL DRYRUN app " + command)...).ToString(); (answer == "OK") != want {
				t.Errorf("with %q, %s gets %q", rules, command, answer)
			}
		}
	}
}
