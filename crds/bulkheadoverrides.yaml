apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bulkheadoverrides.bulkheads.dev
spec:
  group: bulkheads.dev
  scope: Namespaced
  names:
    kind: BulkheadOverride
    listKind: BulkheadOverrideList
    plural: bulkheadoverrides
    singular: bulkheadoverride
    shortNames: [bho]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Bulkhead, type: string, jsonPath: .spec.bulkhead}
        - {name: Limit, type: integer, jsonPath: .spec.maxParallelization}
        - {name: Queue-Limit, type: integer, jsonPath: .spec.maxQueueing}
        - {name: Mode, type: string, jsonPath: .spec.mode}
        - {name: In-Force, type: string, jsonPath: '.status.conditions[?(@.type=="InForce")].status'}
        - {name: State, type: string, jsonPath: '.status.conditions[?(@.type=="InForce")].reason'}
        # Not of the type date, which kubectl shows as an age, and so cannot show the future.
        - {name: Until, type: string, jsonPath: .status.until}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Reason, type: string, jsonPath: .spec.reason, priority: 1}
      schema:
        openAPIV3Schema:
          description: >-
            A BulkheadOverride replaces some limits of a Bulkhead for a while, and leaves the Bulkhead itself
            untouched. Of those that have not ended, the newest applies.
          type: object
          required: [spec]
          properties:
            apiVersion:
              type: string
            kind:
              type: string
            metadata:
              type: object
            spec:
              description: What to replace, and for how long.
              type: object
              required: [bulkhead, duration]
              x-kubernetes-validations:
                - rule: has(self.maxParallelization) || has(self.maxQueueing) || has(self.mode)
                  message: an override must set maxParallelization, maxQueueing or mode
              properties:
                bulkhead:
                  description: The name of a Bulkhead in the same namespace.
                  type: string
                  maxLength: 253
                  x-kubernetes-validations:
                    - rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                      message: bulkhead must be the name of a Bulkhead in the override's own namespace, in lower-case letters, digits, '-' and '.'
                maxParallelization:
                  description: >-
                    How many slots may be in use at once, from 0 to 1000000. 0 pauses the bulkhead. Lowering it
                    interrupts no running action.
                  type: integer
                  format: int32
                  minimum: 0
                  maximum: 1000000
                maxQueueing:
                  description: How many callers may wait for a slot, from 0 to 1000000. Lowering it evicts no waiter.
                  type: integer
                  format: int32
                  minimum: 0
                  maximum: 1000000
                mode:
                  description: Enforce applies the limits. Observe lets every call run at once.
                  type: string
                  enum: [Enforce, Observe]
                duration:
                  description: >-
                    How long after its creation the override ends. Edit it to end sooner or later.
                    A duration from 1s to 720h, such as 30m or 1h30m.
                  type: string
                  maxLength: 32
                  x-kubernetes-validations:
                    - rule: >-
                        self.matches('^(0|([0-9]+([.][0-9]+)?(ns|us|ms|s|m|h))+)$')
                        && duration(self) >= duration('1s') && duration(self) <= duration('720h')
                      message: duration must be a duration from 1s to 720h, such as 30m or 1h30m (units are h, m, s, ms, us and ns)
                reason:
                  description: Why, in up to 1024 characters. The Bulkhead's status and Events quote the first 200.
                  type: string
                  maxLength: 1024
            status:
              description: Whether Redis enforces the override, as the operator last saw.
              type: object
              # Helm's --wait takes a resource with no status for a ready one.
              default: {observedGeneration: -1}
              properties:
                observedGeneration:
                  description: The generation that this status describes, or -1 before the first.
                  type: integer
                  format: int64
                  minimum: -1
                  default: -1
                until:
                  description: When the override ends, or ended.
                  type: string
                  format: date-time
                creationOrder:
                  description: Of two overrides that were created in the same second, the newer has the higher one.
                  type: integer
                  format: int64
                  minimum: 0
                conditions:
                  description: InForce is True while Redis enforces the override. Otherwise its reason says why not.
                  type: array
                  maxItems: 16
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type:
                        description: InForce.
                        type: string
                        maxLength: 316
                      status:
                        description: Whether the condition holds.
                        type: string
                        enum: ["True", "False", Unknown]
                      reason:
                        description: The cause, as one CamelCase word.
                        type: string
                        minLength: 1
                        maxLength: 1024
                      message:
                        description: The cause, for people.
                        type: string
                        maxLength: 32768
                      lastTransitionTime:
                        description: When the status last changed.
                        type: string
                        format: date-time
                      observedGeneration:
                        description: The generation that the condition describes.
                        type: integer
                        format: int64
                        minimum: 0
