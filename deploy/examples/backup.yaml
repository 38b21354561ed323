# Nightly backups, and one now. The Secret s3-keys holds AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
apiVersion: valkeeper.dev/v1alpha1
kind: Valkey
metadata:
  name: ledger
spec:
  storage: {size: 1Gi}
  backup:
    s3: {endpoint: "https://s3.example.com", bucket: backups, credentialsSecret: s3-keys}
    schedule: "0 3 * * *"
    keep: 7
---
apiVersion: valkeeper.dev/v1alpha1
kind: ValkeyBackup
metadata:
  name: ledger-first
spec:
  instanceName: ledger
