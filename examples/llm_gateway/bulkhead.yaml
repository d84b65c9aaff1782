apiVersion: bulkheads.dev/v1
kind: Bulkhead
metadata:
  name: llm
spec:
  maxParallelization: 20  # these three numbers are the provider's, as its pricing page gives them
  rates:
    - {name: requests, limit: 600, per: 1m}
    - {name: tokens, limit: 60000, per: 1m}
  maxQueueing: 100
  order: FairShare
  perKey:
    overrides:
      - {key: premium, share: 3}
