apiVersion: v2
name: slicebook
description: A GPU cost explorer for Kubernetes
version: 0.1.0
appVersion: 0.1.0
# For Services that stay on the caller's node.
kubeVersion: ">= 1.26.0-0"
