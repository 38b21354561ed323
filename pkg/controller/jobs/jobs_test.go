package jobs

import (
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/backup/task"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
)

func TestOnlyAPodsAnswerIsSuccess(t *testing.T) {
	now := time.Now()
	ended := func(code int32, message string) []*corev1.Pod {
		state := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code, Message: message}}
		return []*corev1.Pod{{Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: names.BackupContainer, State: state}}}}}
	}
	job := func(condition batchv1.JobConditionType, ago time.Duration) *batchv1.Job {
		return &batchv1.Job{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(now)}, Status: batchv1.JobStatus{Conditions: []batchv1.JobCondition{
			{Type: condition, Status: corev1.ConditionTrue, Message: "deadline", LastTransitionTime: metav1.NewTime(now.Add(-ago))},
		}}}
	}
	for name, c := range map[string]struct {
		job  *batchv1.Job
		pods []*corev1.Pod
		want plan.Job
	}{
		"answered":             {job("", 0), ended(0, `{"shards":3}`), plan.Job{Succeeded: true, Contents: api.Contents{Shards: 3}}},
		"left something out":   {job("", 0), ended(0, `{"leftOut":"x"}`), plan.Job{Succeeded: true, Conversion: task.Conversion{LeftOut: "x"}}},
		"pod not cached yet":   {job(batchv1.JobComplete, 0), nil, plan.Job{}},
		"pod gone":             {job(batchv1.JobComplete, time.Minute), nil, plan.Job{Lost: true}},
		"ended with no word":   {job(batchv1.JobComplete, time.Minute), ended(0, ""), plan.Job{Lost: true}},
		"pod on a silent node": {job("", 0), []*corev1.Pod{{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: new(metav1.NewTime(now.Add(-time.Minute)))}}}, plan.Job{Lost: true}},
		"hopeless":             {job("", 0), ended(task.ExitHopeless, "no bucket"), plan.Job{Failed: true, Message: "no bucket"}},
		"to be tried again":    {job("", 0), ended(1, "outage"), plan.Job{Message: "trying again after: outage"}},
		"tried for the last":   {job(batchv1.JobFailed, 0), ended(1, "outage"), plan.Job{Failed: true, Message: "outage"}},
		"failed with no pods":  {job(batchv1.JobFailed, time.Minute), nil, plan.Job{Failed: true, Message: "deadline"}},
	} {
		if c.want.Exists = true; judge(c.job, c.pods, now) != c.want {
			t.Errorf("%s: got %+v", name, judge(c.job, c.pods, now))
		}
	}
}
