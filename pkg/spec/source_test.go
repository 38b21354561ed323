package spec

import (
	"testing"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestSourceAddresses(t *testing.T) {
	for given, want := range map[string]string{
		"redis": "redis:6379", "redis:7000": "redis:7000", "fd00::1": "[fd00::1]:6379", "[fd00::1]": "[fd00::1]:6379", "[fd00::1]:7000": "[fd00::1]:7000",
		"redis:": "", ":6379": "", "redis:redis": "", "redis:70000": "", "redis:6379:0": "",
	} {
		s := Spec{ValkeySpec: api.ValkeySpec{Source: &api.Source{Addresses: []string{given}}}}
		if errs := s.validateSource(); (len(errs) > 0) != (want == "") {
			t.Errorf("%q has the errors %v", given, errs)
		} else if got := SourceAddresses(*s.Source)[0]; want != "" && got != want {
			t.Errorf("%q becomes %q, want %q", given, got, want)
		}
	}
	if got := SourceAddresses(api.Source{Addresses: []string{"watch"}, SentinelGroup: "mymaster"})[0]; got != "watch:26379" {
		t.Errorf("a Sentinel is at %s", got)
	}
}
