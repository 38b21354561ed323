package spec

import (
	"strings"
	"testing"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestSizeIsRefusedOnlyWhereItGrows(t *testing.T) {
	withOption := func(length int) Spec {
		return Spec{ValkeySpec: api.ValkeySpec{Config: api.Config{"syslog-ident": api.ConfigString(strings.Repeat("a", length))}}}
	}
	if errs := withOption(70_000).ValidateSize(withOption(10)); len(errs) != 1 || errs[0].Field != "spec.config" {
		t.Errorf("a large option gives %v", errs)
	}
	edited := withOption(500_000)
	edited.RestartedAt = "now"
	if errs := edited.ValidateSize(withOption(500_000)); errs != nil {
		t.Errorf("what the instance already has gives %v", errs)
	}
}
