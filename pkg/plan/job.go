package plan

import api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"

// Job is how one of the Jobs that talk to S3 is doing.
type Job struct {
	Name                      string
	Exists, Succeeded, Failed bool
	// Lost is true when it has completed and its pod has gone with the answer. Every task is safe to repeat.
	Lost bool
	// Message is the cause of its failure, or what holds it up.
	Message string
	// Contents is its answer, once it has succeeded.
	Contents api.Contents
}
