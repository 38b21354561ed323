package plan

import (
	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/backup/task"
)

// Job is how one of the Jobs that talk to S3 is doing.
type Job struct {
	Name                      string
	Exists, Succeeded, Failed bool
	// Lost is true when no answer will ever come: its pod has gone with it, or is stuck on a silent node. The Job is then
	// made anew, since every task is safe to repeat.
	Lost bool
	// Message is the cause of its failure, or what holds it up.
	Message string
	// Contents is its answer, once it has succeeded.
	Contents api.Contents
	// Conversion is the rest of its answer.
	Conversion task.Conversion
}
