package cache

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestEnsureFillsOnceAndDiscardsAFailedFill(t *testing.T) {
	store := Dir(t.TempDir())
	errBroken := errors.New("broken")
	_, err := store.Ensure(t.Context(), "tool", func(dir string) error {
		return errors.Join(os.WriteFile(filepath.Join(dir, "half"), nil, 0o600), errBroken)
	})
	if !errors.Is(err, errBroken) {
		t.Fatalf("got %v, want the fill's error", err)
	}

	fills := 0
	for range 2 {
		_, err := store.Ensure(t.Context(), "tool", func(dir string) error {
			fills++
			if entries, _ := os.ReadDir(dir); len(entries) > 0 {
				t.Errorf("the failed fill left %v", entries)
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	if fills != 1 {
		t.Errorf("filled %d times, want 1", fills)
	}
}

func TestWaitingForALockCanBeCancelled(t *testing.T) {
	store := Dir(t.TempDir())
	unlock, err := store.Lock(t.Context(), "a")
	if err != nil {
		t.Fatal(err)
	}
	defer unlock()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := store.Lock(ctx, "a"); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want context.Canceled", err)
	}
}
