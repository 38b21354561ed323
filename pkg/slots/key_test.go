package slots

import "testing"

func TestOfKeyAgreesWithTheServer(t *testing.T) {
	// These are the answers of CLUSTER KEYSLOT.
	for key, want := range map[string]int{
		"":            0,
		"123456789":   12739,
		"foo":         12182,
		"{foo}.bar":   12182,
		"a{}{foo}":    700,
		"a{{foo}}":    13308,
		"a{foo}{bar}": 12182,
		"}foo{":       8453,
		"é":           10180,
	} {
		if got := OfKey([]byte(key)); got != want {
			t.Errorf("OfKey(%q) = %d, want %d", key, got, want)
		}
	}
}
