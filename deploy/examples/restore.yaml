# A cluster that starts with the data of the backup in backup.yaml.
apiVersion: valkeeper.dev/v1alpha1
kind: Valkey
metadata:
  name: ledger-copy
spec:
  arch: cluster
  restoreFrom:
    backupName: ledger-first
