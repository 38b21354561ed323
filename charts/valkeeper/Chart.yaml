apiVersion: v2
name: valkeeper
description: A Kubernetes operator for Valkey
type: application
# `make release` stamps both.
version: 0.0.0-dev
appVersion: dev
kubeVersion: ">=1.31.0-0"
keywords: [valkey, redis, operator]
