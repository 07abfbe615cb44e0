---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: externalclusters.quorate.dev
spec:
  group: quorate.dev
  names:
    categories:
    - quorate
    kind: ExternalCluster
    plural: externalclusters
    singular: externalcluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.ensured
      name: Ensured
      type: string
    - jsonPath: .status.tally.missed
      name: Missed
      type: integer
    - jsonPath: .status.tally.failed
      name: Failed
      type: integer
    - jsonPath: .status.leader
      name: Leader
      type: string
    - jsonPath: .status.version
      name: Version
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: An etcd or TiDB PD cluster that runs elsewhere. Quorate never changes it.
        properties:
          spec:
            description: Where the cluster is, and how to ask it.
            properties:
              credentialsSecret:
                description: >-
                  A Secret in this namespace with any of `ca.crt`; `tls.crt` and `tls.key`;
                  `username` and `password`.
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - message: must be the name of a Secret, with no namespace
                  rule: >-
                    self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
              discovery:
                default: Members
                description: "Members: probe every member that the cluster lists. None: probe only `endpoints`."
                enum:
                - Members
                - None
                type: string
              endpoints:
                description: >-
                  Up to 16 client addresses, such as https://10.0.0.1:2379. The port defaults to
                  2379, and the scheme to https if `credentialsSecret` holds a certificate, else
                  http.
                items:
                  maxLength: 300
                  type: string
                  x-kubernetes-validations:
                  - message: >-
                      must be an address such as https://10.0.0.1:2379, with no path; a user name and
                      password go in credentialsSecret
                    rule: >-
                      self.matches('(?i)^\\s*(https?://)?[^\\s,/@?#]+/*(\\s*,\\s*(https?://)?[^\\s,/@?#]+/*)*,?\\s*$')
                maxItems: 16
                minItems: 1
                type: array
              expectedMembers:
                description: How many members there should be. Each one short of it counts as missed.
                maximum: 32.0
                minimum: 1.0
                type: integer
              health:
                default:
                  failureThreshold: 3
                  interval: 2s
                  timeout: 5s
                description: How members are probed.
                properties:
                  failureThreshold:
                    default: 3
                    description: >-
                      Failed probes in a row that make a member Unhealthy. One failure makes it
                      Suspect.
                    maximum: 100.0
                    minimum: 1.0
                    type: integer
                  interval:
                    default: 2s
                    description: >-
                      Time from the start of one probe of a member to the start of the next, from
                      250ms to 5m.
                    maxLength: 24
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a duration from 250ms to 5m, with a unit of ms, s, m or h, such as 1m30s
                      rule: >-
                        type(self) == string && self.matches('^([0-9]{1,6}([.][0-9]+)?(ms|s|m|h))+$')
                        && duration(self) >= duration('250ms') && duration(self) <= duration('5m')
                  timeout:
                    default: 5s
                    description: >-
                      Deadline for connecting to a member, and for each call to it with its retries,
                      from 500ms to 1m.
                    maxLength: 24
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a duration from 500ms to 1m, with a unit of ms, s, m or h, such as 1m30s
                      rule: >-
                        type(self) == string && self.matches('^([0-9]{1,6}([.][0-9]+)?(ms|s|m|h))+$')
                        && duration(self) >= duration('500ms') && duration(self) <= duration('1m')
                type: object
              protocol:
                default: Etcd
                description: Etcd (3.4 to 3.7), or PD for TiDB's placement driver.
                enum:
                - Etcd
                - PD
                type: string
              serverName:
                description: "The DNS name to expect in the members' certificates. Default: the host that is dialled."
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - message: >-
                    must be a DNS name from the members' certificates; leave it out to check the
                    address that is dialled
                  rule: >-
                    self.matches('(?i)^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$') && !self.matches('^[0-9.]+$')
            required:
            - endpoints
            type: object
            x-kubernetes-validations:
            - message: "protocol cannot be changed: make a new resource for a different cluster"
              rule: >-
                has(self.protocol) == has(oldSelf.protocol) && (!has(self.protocol) ||
                self.protocol == oldSelf.protocol)
          status:
            default:
              observedGeneration: -1
            description: What Quorate has seen of the cluster.
            properties:
              clusterId:
                description: The cluster's ID, in hex.
                type: string
              conditions:
                description: Ready, Available, Progressing, Degraded and Stalled.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              ensured:
                description: "`tally.ensured`/`tally.total`, for `kubectl get`."
                type: string
              leader:
                description: The member that leads.
                type: string
              members:
                description: One row a member.
                items:
                  properties:
                    endpoint:
                      description: "ExternalCluster only: where it is probed. This is how members are remembered across operator restarts."
                      type: string
                    id:
                      description: The member's ID, in hex.
                      type: string
                    message:
                      description: Why it is not Healthy, in full.
                      type: string
                    name:
                      description: The member's name, or its address while it has none.
                      type: string
                    reason:
                      description: Why it is not Healthy, as one stable word.
                      type: string
                    role:
                      description: Leader, Follower or Learner; absent when that is not known.
                      enum:
                      - Leader
                      - Follower
                      - Learner
                      type: string
                    since:
                      description: When it entered this state.
                      format: date-time
                      type: string
                    state:
                      description: >-
                        Healthy; Suspect after a failed or overdue probe; Unhealthy after
                        `failureThreshold` failures; or Unknown.
                      enum:
                      - Healthy
                      - Suspect
                      - Unhealthy
                      - Unknown
                      type: string
                    version:
                      description: The version that it last reported.
                      type: string
                  required:
                  - name
                  - since
                  - state
                  type: object
                type: array
              observedGeneration:
                default: -1
                description: >-
                  The generation of the spec that this status describes; -1 until the first
                  reconcile.
                format: int64
                type: integer
              stores:
                additionalProperties:
                  minimum: 0.0
                  type: integer
                description: "PD only: TiKV stores by state, as the leader reports them."
                type: object
              tally:
                description: The members, counted by their latest probe.
                properties:
                  ensured:
                    description: Tried, and worked.
                    minimum: 0.0
                    type: integer
                  failed:
                    description: Tried, and did not work.
                    minimum: 0.0
                    type: integer
                  missed:
                    description: "Nothing to try: no address, no credentials, or still a learner."
                    minimum: 0.0
                    type: integer
                  total:
                    description: How many are wanted or exist, whichever is more.
                    minimum: 0.0
                    type: integer
                required:
                - ensured
                - failed
                - missed
                - total
                type: object
              version:
                description: The versions that members report, oldest first.
                type: string
            type: object
        required:
        - spec
        title: ExternalCluster
        type: object
        x-kubernetes-validations:
        - message: metadata.name is used as a label; keep it to 63 characters
          rule: self.metadata.name.size() <= 63
    served: true
    storage: true
    subresources:
      status: {}
