package mutations

import "testing"

func TestEveryMutationFitsTheSource(t *testing.T) {
	for _, m := range All {
		if _, err := m.Apply("../../../.."); err != nil {
			t.Error(err)
		}
	}
}
