# A primary and a replica with TLS on every link. The operator issues and renews the certificates.
# Clients mount the Secret secure-client-tls, and take the password from secure-connection.
apiVersion: valkeeper.dev/v1alpha1
kind: Valkey
metadata:
  name: secure
spec:
  tls:
    requireClientCert: true
