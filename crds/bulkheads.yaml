apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bulkheads.bulkheads.dev
spec:
  group: bulkheads.dev
  scope: Namespaced
  names:
    kind: Bulkhead
    listKind: BulkheadList
    plural: bulkheads
    singular: bulkhead
    shortNames: [bh]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
        scale:
          specReplicasPath: .spec.maxParallelization
          statusReplicasPath: .status.maxParallelization
          labelSelectorPath: .status.selector
      additionalPrinterColumns:
        - {name: Limit, type: integer, jsonPath: .spec.maxParallelization}
        - {name: Queue-Limit, type: integer, jsonPath: .spec.maxQueueing}
        - {name: Mode, type: string, jsonPath: .spec.mode}
        - {name: In-Use, type: integer, jsonPath: .status.inUse}
        - {name: Queued, type: integer, jsonPath: .status.queued}
        - {name: Peak, type: integer, jsonPath: .status.peakInUse, priority: 1}
        - {name: Order, type: string, jsonPath: .spec.order, priority: 1}
        - {name: Paused-Until, type: string, jsonPath: .status.pausedUntil, priority: 1}
        - {name: Over-Limit, type: integer, jsonPath: .status.overLimit, priority: 1}
        - {name: Draining, type: string, jsonPath: '.status.conditions[?(@.type=="Draining")].status', priority: 1}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason', priority: 1}
        - {name: Current-Limit, type: integer, jsonPath: .status.currentLimit}
        - {name: Override, type: string, jsonPath: .status.override.name}
        - {name: Until, type: string, jsonPath: .status.override.until}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: >-
            A Bulkhead caps how many actions run at once, how fast they start and how many may wait, across
            all pods. Running pods obey an edit at once.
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
              description: The limits to enforce.
              type: object
              required: [maxParallelization]
              properties:
                maxParallelization:
                  description: >-
                    How many slots may be in use at once, from 0 to 1000000. A call takes one slot unless it
                    gives a weight. 0 pauses the bulkhead. Lowering it interrupts no running action.
                    `kubectl scale` sets this field.
                  type: integer
                  format: int32
                  minimum: 0
                  maximum: 1000000
                maxQueueing:
                  description: >-
                    How many callers may wait for a slot, from 0 to 1000000. Further callers are rejected at
                    once. Lowering it evicts no waiter.
                  type: integer
                  format: int32
                  minimum: 0
                  maximum: 1000000
                  default: 0
                queueTimeout:
                  description: >-
                    How long a caller waits for a slot, unless the call gives its own timeout.
                    A duration from 0s to 168h, such as 30s or 1m30s.
                  type: string
                  maxLength: 32
                  default: 60s
                  x-kubernetes-validations:
                    - rule: >-
                        self.matches('^(0|([0-9]+([.][0-9]+)?(ns|us|ms|s|m|h))+)$')
                        && duration(self) >= duration('0s') && duration(self) <= duration('168h')
                      message: queueTimeout must be a duration from 0s to 168h, such as 30s or 1m30s (units are h, m, s, ms, us and ns)
                lease:
                  description: >-
                    How long a silent process keeps its permits. A live process renews them by itself.
                    A duration from 5s to 1h, such as 30s or 1m30s.
                  type: string
                  maxLength: 32
                  default: 30s
                  x-kubernetes-validations:
                    - rule: >-
                        self.matches('^(0|([0-9]+([.][0-9]+)?(ns|us|ms|s|m|h))+)$')
                        && duration(self) >= duration('5s') && duration(self) <= duration('1h')
                      message: lease must be a duration from 5s to 1h, such as 30s or 1m30s (units are h, m, s, ms, us and ns)
                maxHold:
                  description: >-
                    A permit held for longer is taken back and its holder is told. Unset, there is no limit.
                    A duration from 1s to 720h, such as 30s or 1m30s.
                  type: string
                  maxLength: 32
                  x-kubernetes-validations:
                    - rule: >-
                        self.matches('^(0|([0-9]+([.][0-9]+)?(ns|us|ms|s|m|h))+)$')
                        && duration(self) >= duration('1s') && duration(self) <= duration('720h')
                      message: maxHold must be a duration from 1s to 720h, such as 30s or 1m30s (units are h, m, s, ms, us and ns)
                rates:
                  description: >-
                    At most 8 rates, each with a name of its own. A call must fit each of them, as well as find
                    a slot.
                  type: array
                  maxItems: 8
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  # No field of a list's entry has a default, which GitOps tools would take for drift.
                  items: &rate
                    type: object
                    required: [name, limit, per]
                    properties:
                      name:
                        description: >-
                          What a call's cost names, such as requests or tokens. A call costs 1 in a rate that it
                          does not name. Up to 63 letters, digits, '_', '-' and '.', and first a letter or a digit.
                        type: string
                        maxLength: 63
                        pattern: ^[A-Za-z0-9][A-Za-z0-9_.-]*$
                      limit:
                        description: >-
                          The most that the calls which start in any stretch as long as `per` may cost together,
                          from 1 to 1000000000000.
                        type: integer
                        format: int64
                        minimum: 1
                        maximum: 1000000000000
                      per:
                        description: A duration from 10ms to 744h, such as 1s, 1m or 24h.
                        type: string
                        maxLength: 32
                        x-kubernetes-validations:
                          - rule: >-
                              self.matches('^(0|([0-9]+([.][0-9]+)?(ns|us|ms|s|m|h))+)$')
                              && duration(self) >= duration('10ms') && duration(self) <= duration('744h')
                            message: per must be a duration from 10ms to 744h, such as 1s, 1m or 24h (units are h, m, s, ms, us and ns)
                      burst:
                        description: >-
                          How far starts may run ahead of an even pace, from 1 to `limit`. Unset, it is a twentieth
                          of `limit`, and at least 1.
                        type: integer
                        format: int64
                        minimum: 1
                        maximum: 1000000000000
                    x-kubernetes-validations:
                      - rule: '!has(self.burst) || self.burst <= self.limit'
                        fieldPath: .burst
                        message: burst must not be above the rate's limit
                maxPause:
                  description: >-
                    The longest pause that a caller can ask for by reporting an overload. 0s allows none.
                    A duration from 0s to 24h, such as 30s or 1m30s.
                  type: string
                  maxLength: 32
                  default: 1m
                  x-kubernetes-validations:
                    - rule: >-
                        self.matches('^(0|([0-9]+([.][0-9]+)?(ns|us|ms|s|m|h))+)$')
                        && duration(self) >= duration('0s') && duration(self) <= duration('24h')
                      message: maxPause must be a duration from 0s to 24h, such as 30s or 1m30s (units are h, m, s, ms, us and ns)
                order:
                  description: >-
                    Whose turn it is among waiters of one priority. Arrival takes the one that came first.
                    FairShare takes one of the key that has the least in use for its share.
                  type: string
                  enum: [Arrival, FairShare]
                  default: Arrival
                perKey:
                  description: >-
                    Limits for each key (a tenant, a host, ...). A call that gives a key must fit these as well
                    as the bulkhead's own.
                  type: object
                  properties:
                    maxParallelization:
                      description: >-
                        How many slots one key may use at once, from 0 to 1000000. Unset, only the bulkhead's own
                        maxParallelization applies.
                      type: integer
                      format: int32
                      minimum: 0
                      maximum: 1000000
                    maxQueueing:
                      description: >-
                        How many callers of one key may wait, from 0 to 1000000. Unset, only the bulkhead's own
                        maxQueueing applies.
                      type: integer
                      format: int32
                      minimum: 0
                      maximum: 1000000
                    rates:
                      description: At most 8 rates, each with a name of its own. Every key has each of them to itself.
                      type: array
                      maxItems: 8
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys: [name]
                      items: *rate
                    overrides:
                      description: >-
                        At most 1000 keys that have limits or a share of their own, each listed once. A field that
                        one leaves out is that of perKey.
                      type: array
                      maxItems: 1000
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys: [key]
                      items:
                        type: object
                        # With an owner for each field, every write of the status would cost three times as much.
                        x-kubernetes-map-type: atomic
                        required: [key]
                        properties:
                          key:
                            description: The key, as calls give it, of up to 512 characters. Put a number in quotes.
                            type: string
                            maxLength: 512
                          maxParallelization:
                            description: How many slots this key may use at once, from 0 to 1000000.
                            type: integer
                            format: int32
                            minimum: 0
                            maximum: 1000000
                          maxQueueing:
                            description: How many callers of this key may wait, from 0 to 1000000.
                            type: integer
                            format: int32
                            minimum: 0
                            maximum: 1000000
                          rates:
                            description: At most 8 rates, which replace all of perKey.rates. An empty list leaves the key none.
                            type: array
                            maxItems: 8
                            x-kubernetes-list-type: map
                            x-kubernetes-list-map-keys: [name]
                            items: *rate
                          share:
                            description: >-
                              This key's part of the slots and rates under FairShare, from 1 to 1000. Unset, it is 1,
                              as it is for every other key.
                            type: integer
                            format: int32
                            minimum: 1
                            maximum: 1000
                adaptive:
                  description: >-
                    Has the operator find the limit from how long calls take, and from their reports of overload.
                    maxParallelization is then the ceiling. `adaptive: {}` takes the defaults.
                  type: object
                  properties:
                    minParallelization:
                      description: The least that the limit may be, from 1 to 1000000. A lower ceiling comes first.
                      type: integer
                      format: int32
                      minimum: 1
                      maximum: 1000000
                      default: 1
                    latencyTolerancePercent:
                      description: >-
                        How long calls may take, in percent of their time when the backend has no queue, from 101 to
                        1000. With 0, only reports of overload lower the limit.
                      type: integer
                      format: int32
                      minimum: 0
                      maximum: 1000
                      default: 125
                      x-kubernetes-validations:
                        - rule: self == 0 || self > 100
                          message: latencyTolerancePercent must be 0 or above 100
                whileDraining:
                  description: >-
                    What happens to arrivals while more slots are in use than maxParallelization, as after a
                    cut. Shed rejects them. Queue lets them wait if the queue has room.
                  type: string
                  enum: [Shed, Queue]
                  default: Shed
                mode:
                  description: >-
                    Enforce applies the limits. Observe lets every call run at once, and counts those that the
                    limits would have held back in status.overLimit.
                  type: string
                  enum: [Enforce, Observe]
                  default: Enforce
            status:
              description: What Redis enforces and how much of it is used, as the operator last saw.
              type: object
              # Helm's --wait takes a resource with no status for a ready one.
              default: {observedGeneration: -1}
              properties:
                observedGeneration:
                  description: The generation whose spec Redis enforces, or -1 before the first.
                  type: integer
                  format: int64
                  minimum: -1
                  default: -1
                maxParallelization:
                  description: The limit of that generation. An override may replace it.
                  type: integer
                  format: int32
                  minimum: 0
                  maximum: 1000000
                maxQueueing:
                  description: The queue's limit of that generation. An override may replace it.
                  type: integer
                  format: int32
                  minimum: 0
                  maximum: 1000000
                currentLimit:
                  description: The limit that Redis enforces now, whatever set it.
                  type: integer
                  format: int32
                  minimum: 0
                  maximum: 1000000
                adaptive:
                  description: What the adaptive limit is doing, if there is one.
                  type: object
                  properties:
                    phase:
                      description: The controller's state, as one CamelCase word.
                      type: string
                      maxLength: 64
                    reason:
                      description: Why currentLimit last moved.
                      type: string
                      maxLength: 1024
                override:
                  description: The BulkheadOverride that Redis enforces, if there is one, with the fields that it sets.
                  type: object
                  required: [name, uid, until]
                  properties:
                    name:
                      description: The override's name.
                      type: string
                      maxLength: 253
                    uid:
                      description: The override's uid.
                      type: string
                      maxLength: 128
                    until:
                      description: When it ends.
                      type: string
                      format: date-time
                    reason:
                      description: The start of its reason.
                      type: string
                      maxLength: 200
                    maxParallelization:
                      description: The limit that it sets.
                      type: integer
                      format: int32
                      minimum: 0
                      maximum: 1000000
                    maxQueueing:
                      description: The queue's limit that it sets.
                      type: integer
                      format: int32
                      minimum: 0
                      maximum: 1000000
                    mode:
                      description: The mode that it sets.
                      type: string
                      enum: [Enforce, Observe]
                selector:
                  description: A label selector, which a HorizontalPodAutoscaler asks of its target. No pod need match it.
                  type: string
                  maxLength: 256
                inUse:
                  description: Slots in use. It exceeds the limit while draining, and may in Observe mode.
                  type: integer
                  format: int64
                  minimum: 0
                queued:
                  description: Callers waiting for a slot.
                  type: integer
                  format: int64
                  minimum: 0
                peakInUse:
                  description: The most slots in use at once over about the last minute or two.
                  type: integer
                  format: int64
                  minimum: 0
                overLimit:
                  description: Calls that Observe mode let through and that the limits would have held back.
                  type: integer
                  format: int64
                  minimum: 0
                rates:
                  description: How much of each of spec.rates is in use.
                  type: array
                  maxItems: 8
                  x-kubernetes-list-type: atomic
                  items:
                    type: object
                    required: [name, used, limit, per]
                    properties:
                      name:
                        description: The rate's name.
                        type: string
                        maxLength: 63
                      used:
                        description: What the calls that started in the last `per` cost together.
                        type: integer
                        format: int64
                        minimum: 0
                      limit:
                        description: The rate's limit.
                        type: integer
                        format: int64
                        minimum: 1
                      per:
                        description: The rate's period.
                        type: string
                        maxLength: 32
                pausedUntil:
                  description: When the pause ends, while one that a caller asked for stops all starts.
                  type: string
                  format: date-time
                overloads:
                  description: Callers' reports that the dependency is overloaded.
                  type: integer
                  format: int64
                  minimum: 0
                deferred:
                  description: Jobs that wait for their turns in their brokers.
                  type: integer
                  format: int64
                  minimum: 0
                oldestDeferredAge:
                  description: How long ago the oldest of those first came, rounded down.
                  type: string
                holders:
                  description: At most 20 of the pods that hold permits.
                  type: array
                  maxItems: 20
                  x-kubernetes-list-type: atomic
                  items:
                    type: object
                    required: [pod, inUse]
                    properties:
                      pod:
                        description: The pod's name, or the host's for a process outside Kubernetes.
                        type: string
                        maxLength: 253
                      namespace:
                        description: The pod's namespace.
                        type: string
                        maxLength: 63
                      inUse:
                        description: Slots that the pod holds.
                        type: integer
                        format: int64
                        minimum: 0
                oldestHolders:
                  description: The 10 permits that have been held for longest, of those held for 5 s or more.
                  type: array
                  maxItems: 10
                  x-kubernetes-list-type: atomic
                  items:
                    type: object
                    required: [id, pod, since, age]
                    properties:
                      id:
                        description: What `bulkheads revoke` takes.
                        type: string
                        maxLength: 64
                      pod:
                        description: The pod's name, or the host's for a process outside Kubernetes.
                        type: string
                        maxLength: 253
                      namespace:
                        description: The pod's namespace.
                        type: string
                        maxLength: 63
                      label:
                        description: The label that the call gave, such as a request's id.
                        type: string
                        maxLength: 200
                      site:
                        description: For a call with no label, the file and line that took the permit.
                        type: string
                        maxLength: 200
                      since:
                        description: When the permit was granted.
                        type: string
                        format: date-time
                      age:
                        description: How long it has been held, rounded down to 5 s in its first minute and then to a minute.
                        type: string
                        maxLength: 32
                revoked:
                  description: Permits that `bulkheads revoke` has taken from their holders.
                  type: integer
                  format: int64
                  minimum: 0
                lastRevokedPod:
                  description: The pod that held the last of them.
                  type: string
                  maxLength: 253
                conditions:
                  description: >-
                    Ready is True when Redis enforces the spec, even if the bulkhead is full. Draining is True
                    while more slots are in use than the limit.
                  type: array
                  maxItems: 16
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type:
                        description: Ready or Draining.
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
