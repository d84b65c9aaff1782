# Three pods call a backend through one bulkhead. With the chart installed for the namespace:
#
#   kubectl apply -k examples/deployment
#   kubectl logs --follow deployment/backend
#   kubectl scale bulkhead/backend --replicas 10
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [bulkhead.yaml, backend.yaml, worker.yaml]
configMapGenerator:
  - name: bulkheads-example
    files: [backend.py, worker.py]
# The operator's image has the client too. Your own needs only `pip install` of this repository.
images:
  - {name: bulkheads, newName: bulkheads, newTag: 0.2.0}
