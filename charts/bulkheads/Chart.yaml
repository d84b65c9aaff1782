apiVersion: v2
name: bulkheads
description: A concurrency limit that holds across all pods, resized live as a Kubernetes resource
type: application
version: 0.2.0
appVersion: "0.2.0"
# The CRD validates durations with CEL, which is stable from 1.29.
kubeVersion: ">=1.29.0-0"
keywords: [bulkhead, concurrency, operator, redis]
