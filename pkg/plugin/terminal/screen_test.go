package terminal

import (
	"os"
	"strings"
	"testing"
)

func TestAFrameIsCroppedToTheScreen(t *testing.T) {
	for rows, want := range map[int]string{5: "a|b|c|d", 4: "a|b|… and 2 more lines", 1: "… and 4 more lines"} {
		if got := strings.Join(crop("a\nb\nc\nd\n", rows), "|"); got != want {
			t.Errorf("in %d rows: got %q, want %q", rows, got, want)
		}
	}
}

func TestOnlyATerminalGetsColour(t *testing.T) {
	file, err := os.Create(t.TempDir() + "/out")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if WantsColour(file) || WantsColour(new(strings.Builder)) {
		t.Error("a file or a buffer is coloured")
	}
}
