package member

import (
	"os"
	"path/filepath"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
)

// The role label lasts as long as the pod, and so must the memory that it may be out of date. The run folder does, and is in memory.

func demotionPath(p pod.Pod) string { return filepath.Join(p.RunDir, "demoted") }

func wasDemoted(p pod.Pod) bool {
	_, err := os.Stat(demotionPath(p))
	return err == nil
}

func noteDemotion(p pod.Pod, unacknowledged bool) {
	var err error
	if unacknowledged {
		err = os.WriteFile(demotionPath(p), nil, 0o660)
	} else {
		err = os.RemoveAll(demotionPath(p))
	}
	if err != nil {
		p.Log.Warn("the next agent of this pod may not forward clients", zap.Error(err))
	}
}
