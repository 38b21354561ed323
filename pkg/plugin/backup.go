package plugin

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/plugin/view"
	"valkeeper.dev/valkeeper/pkg/spec"
)

type backupOptions struct {
	waitOptions
	name, deletionPolicy string
	s3                   api.S3
}

func (a *app) backup() *cobra.Command {
	var o backupOptions
	cmd := &cobra.Command{
		Use:   "backup NAME",
		Short: "Back an instance up to S3 now",
		Long: `Create a ValkeyBackup and wait for it. It goes to the instance's spec.backup.s3, of which flags replace single fields.

The schedule's pruning never removes a backup that was made this way.`,
		Example: `  kubectl valkey backup cache
  kubectl valkey backup cache --name before-upgrade
  kubectl valkey backup cache --bucket backups --endpoint https://s3.example.com --credentials-secret s3-keys`,
		Args: atMost(1), ValidArgsFunction: a.completeInstance,
		RunE: func(cmd *cobra.Command, args []string) error {
			if policy := api.DeletionPolicy(o.deletionPolicy); policy != api.DeletionRetain && policy != api.DeletionDelete {
				return misuse(cmd, "--deletion-policy must be Retain or Delete, not %q", policy)
			}
			t, err := a.open(cmd, args)
			if err != nil {
				return err
			}
			requested, err := o.request(cmd.Context(), t)
			if err != nil {
				return err
			}
			return a.await(cmd.Context(), o.waitOptions, requested)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.name, "name", "", "The ValkeyBackup's name (default: the instance's, with the time)")
	flags.StringVar(&o.deletionPolicy, "deletion-policy", string(api.DeletionRetain), "What deleting the ValkeyBackup does to the bucket: Retain or Delete")
	flags.StringVar(&o.s3.Bucket, "bucket", "", "The bucket")
	flags.StringVar(&o.s3.Prefix, "prefix", "", "The folder in the bucket")
	flags.StringVar(&o.s3.Endpoint, "endpoint", "", "The URL of the S3 server")
	flags.StringVar(&o.s3.Region, "region", "", "The bucket's region")
	flags.StringVar(&o.s3.CredentialsSecret, "credentials-secret", "", "The Secret that holds AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	flags.StringVar(&o.s3.CASecret, "ca-secret", "", "The Secret that holds the S3 server's ca.crt")
	completeFlag(cmd, "deletion-policy", cobra.FixedCompletions([]string{string(api.DeletionRetain), string(api.DeletionDelete)}, cobra.ShellCompDirectiveNoFileComp))
	o.addTo(cmd, time.Hour)
	return cmd
}

// destination is nil for the instance's own.
func (o backupOptions) destination(valkey *api.Valkey) (*api.S3, error) {
	var own api.S3
	if valkey.Spec.Backup != nil {
		own = valkey.Spec.Backup.S3
	}
	merged := api.S3{
		Bucket: cmp.Or(o.s3.Bucket, own.Bucket), Prefix: cmp.Or(o.s3.Prefix, own.Prefix),
		Endpoint: cmp.Or(o.s3.Endpoint, own.Endpoint), Region: cmp.Or(o.s3.Region, own.Region),
		CredentialsSecret: cmp.Or(o.s3.CredentialsSecret, own.CredentialsSecret), CASecret: cmp.Or(o.s3.CASecret, own.CASecret),
	}
	switch {
	case merged.Bucket == "":
		return nil, fmt.Errorf("%s has nowhere to put a backup: set its spec.backup.s3, or pass --bucket", valkey.Name)
	case merged == own:
		return nil, nil
	}
	return &merged, nil
}

func (o backupOptions) request(ctx context.Context, t target) (job, error) {
	if err := t.check(notDeleted, notStopped); err != nil {
		return job{}, err
	}
	s3, err := o.destination(t.valkey)
	if err != nil {
		return job{}, err
	}
	backup := &api.ValkeyBackup{
		ObjectMeta: metav1.ObjectMeta{Name: o.name},
		Spec:       api.ValkeyBackupSpec{InstanceName: t.valkey.Name, S3: s3, DeletionPolicy: api.DeletionPolicy(o.deletionPolicy)},
	}
	if o.name == "" {
		backup.GenerateName = t.valkey.Name + time.Now().UTC().Format("-20060102-1504-")
	}
	backups := t.Valkeeper.ValkeyBackups(t.Namespace)
	if backup, err = backups.Create(ctx, backup, metav1.CreateOptions{FieldManager: fieldManager}); apierrors.IsAlreadyExists(err) {
		return job{}, fmt.Errorf("a ValkeyBackup named %s exists: choose another --name, or leave it out", o.name)
	} else if err != nil {
		return job{}, err
	}
	run := &backupRun{t, backup}
	return job{
		asked: "created ValkeyBackup " + backup.Name, finished: run.summary,
		afterwards: always(fmt.Sprintf("The backup goes on. Follow it with: kubectl get vkb %s -o wide --watch %s", backup.Name, t.Flags)),
		kind:       backups, name: backup.Name, poll: run.poll,
	}, nil
}

type backupRun struct {
	target
	backup *api.ValkeyBackup
}

func (r *backupRun) poll(ctx context.Context) (pollResult, error) {
	name := r.backup.Name
	backup, err := r.Valkeeper.ValkeyBackups(r.Namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && (backup.UID != r.backup.UID || backup.DeletionTimestamp != nil) {
		return pollResult{}, &goneError{"ValkeyBackup " + name}
	} else if err != nil {
		return pollResult{}, err
	}
	r.backup = backup
	switch status := backup.Status; status.Phase {
	case "":
		return pollResult{unseen: true}, nil
	case api.BackupFailed:
		return pollResult{}, fmt.Errorf("backup %s failed: %s\nRemove the cause, then make another", name, status.Message)
	default:
		return pollResult{done: status.Phase == api.BackupCompleted, progress: string(status.Phase) + ": " + status.Message}, nil
	}
}

func (r *backupRun) summary() string {
	status := r.backup.Status
	text := fmt.Sprintf("backup %s completed: %s", r.backup.Name, view.Bytes(status.Size))
	if at := status.Location; at != nil {
		text += " in " + spec.URL(*at)
	}
	return view.Printable(text) + "\nRestore it into a new instance with: spec.restoreFrom.backupName: " + r.backup.Name
}
