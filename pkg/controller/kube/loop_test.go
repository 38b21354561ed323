package kube

import (
	"context"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"k8s.io/client-go/tools/cache"
)

func TestReconcileIsMadeAgainAfterAPanicInAStep(t *testing.T) {
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	core, logs := observer.New(zap.ErrorLevel)
	reconciles := 0
	loop := NewLoop("test", func(context.Context, cache.ObjectName) (time.Duration, error) {
		if reconciles++; reconciles == 1 {
			Together([]int{1, 2}, func(int) error { panic("a broken step") })
		}
		stop()
		return 0, nil
	}, zap.New(core))
	loop.Add(cache.ObjectName{Name: "cache"})
	loop.Run(ctx, 1)

	told := logs.FilterMessage("a reconcile panicked").All()
	if reconciles != 2 || len(told) != 1 || !strings.Contains(told[0].ContextMap()["stack"].(string), "loop_test.go") {
		t.Errorf("after %d reconciles the log has %+v", reconciles, logs.All())
	}
}
