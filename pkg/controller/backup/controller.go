// Package backup is the controller of ValkeyBackups. It talks neither to members nor to S3: its Jobs do.
package backup

import (
	"context"
	"time"

	"go.uber.org/zap"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
)

// Controller reconciles backups.
type Controller struct {
	cluster *kube.Cluster
	image   string
	log     *zap.Logger
	loop    *kube.Loop
	// writer is shared by all backups, which one worker takes in turn. So each reconcile sees every earlier one's writes,
	// and no two backups of an instance both find that none is running.
	writer kube.Writer
}

// New returns a controller that listens to the cluster's caches. Its Jobs run the given image.
func New(cluster *kube.Cluster, image string, log *zap.Logger) *Controller {
	c := &Controller{cluster: cluster, image: image, log: log.Named("backup")}
	c.loop = kube.NewLoop("backup", c.sync, log)
	cluster.Backups.OnChange(func(backup *api.ValkeyBackup) {
		c.loop.Add(cache.MetaObjectToName(backup))
		c.addUnsettledOf(backup)
	})
	cluster.Jobs.OnChange(func(job *batchv1.Job) {
		if owner := metav1.GetControllerOfNoCopy(job); owner != nil && owner.Kind == kind {
			c.loop.Add(cache.NewObjectName(job.Namespace, owner.Name))
		}
	})
	cluster.Pods.OnChange(func(pod *corev1.Pod) {
		if pod.Labels[api.LabelComponent] == api.ComponentBackup {
			c.addUnsettledOf(pod)
		}
	})
	cluster.Valkeys.OnChange(func(valkey *api.Valkey) { c.addUnsettled(cache.MetaObjectToName(valkey)) })
	return c
}

const kind = "ValkeyBackup"

func (c *Controller) addUnsettledOf(object metav1.Object) {
	if instance, ok := kube.InstanceOf(object); ok {
		c.addUnsettled(instance)
	}
}

func (c *Controller) addUnsettled(instance cache.ObjectName) {
	for _, backup := range c.cluster.Backups.OfInstance(instance) {
		if !backup.Status.Finished() || backup.DeletionTimestamp != nil {
			c.loop.Add(cache.MetaObjectToName(backup))
		}
	}
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context) { c.loop.Run(ctx, 1) }

func (c *Controller) sync(ctx context.Context, key cache.ObjectName) (time.Duration, error) {
	if !c.writer.CaughtUp() {
		return 0, kube.ErrStale
	}
	backup, exists := c.cluster.Backups.Get(key.Namespace, key.Name)
	if !exists || c.cluster.ServedElsewhere(backup) {
		return 0, nil
	}
	r := c.newReconcile(backup.DeepCopy())
	err := r.run(ctx)
	return r.requeueAfter, err
}
