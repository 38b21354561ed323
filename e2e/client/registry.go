package main

import (
	"fmt"
	"sync"
)

// registry keeps what outlives a call, under the ID that the caller chose. The zero value is empty.
type registry[T any] struct {
	mu    sync.Mutex
	items map[string]T
}

func (r *registry[T]) put(id string, item T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.items == nil {
		r.items = map[string]T{}
	}
	r.items[id] = item
}

func (r *registry[T]) get(id string) (T, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	item, found := r.items[id]
	if !found {
		return item, fmt.Errorf("unknown ID %q", id)
	}
	return item, nil
}
