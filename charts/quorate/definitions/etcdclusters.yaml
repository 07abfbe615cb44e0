---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: etcdclusters.quorate.dev
spec:
  group: quorate.dev
  names:
    categories:
    - quorate
    kind: EtcdCluster
    plural: etcdclusters
    shortNames:
    - etcd
    singular: etcdcluster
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
        description: An etcd cluster that Quorate runs.
        properties:
          spec:
            description: What the cluster should be. Only `version` is required.
            properties:
              config:
                default: {}
                description: "etcd flags by name, with string, number or boolean values, such as `snapshot-count: 5000`. They override Quorate's defaults."
                maxProperties: 100
                properties:
                  --advertise-client-urls:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: addresses are fixed; use spec.service"
                      rule: "false"
                  --auto-tls:
                    description: "Refused: Quorate sets it."
                    type: boolean
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  --cert-file:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  --client-cert-auth:
                    description: "Refused: Quorate sets it."
                    type: boolean
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  --client-cert-file:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  --client-key-file:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  --config-file:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: it makes etcd ignore every other flag; list the file's settings in spec.config"
                      rule: "false"
                  --data-dir:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: the data lives on the member's volume; use spec.storage"
                      rule: "false"
                  --discovery:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: members are named and joined by Quorate; use spec.replicas"
                      rule: "false"
                  --discovery-endpoints:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: members are named and joined by Quorate; use spec.replicas"
                      rule: "false"
                  --discovery-srv:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: members are named and joined by Quorate; use spec.replicas"
                      rule: "false"
                  --experimental-peer-skip-client-san-verification:
                    description: "Refused: Quorate sets it."
                    type: boolean
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  --force-new-cluster:
                    description: "Refused: Quorate sets it."
                    type: boolean
                    x-kubernetes-validations:
                    - message: "remove this flag: members are named and joined by Quorate; use spec.replicas"
                      rule: "false"
                  --initial-advertise-peer-urls:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: members are named and joined by Quorate; use spec.replicas"
                      rule: "false"
                  --initial-cluster:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: members are named and joined by Quorate; use spec.replicas"
                      rule: "false"
                  --initial-cluster-state:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: members are named and joined by Quorate; use spec.replicas"
                      rule: "false"
                  --initial-cluster-token:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: members are named and joined by Quorate; use spec.replicas"
                      rule: "false"
                  --key-file:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  --listen-client-http-urls:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: addresses are fixed; use spec.service"
                      rule: "false"
                  --listen-client-urls:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: addresses are fixed; use spec.service"
                      rule: "false"
                  --listen-metrics-urls:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: addresses are fixed; use spec.service"
                      rule: "false"
                  --listen-peer-urls:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: addresses are fixed; use spec.service"
                      rule: "false"
                  --name:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: members are named and joined by Quorate; use spec.replicas"
                      rule: "false"
                  --peer-auto-tls:
                    description: "Refused: Quorate sets it."
                    type: boolean
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  --peer-cert-allowed-cn:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  --peer-cert-allowed-hostname:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  --peer-cert-file:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  --peer-client-cert-auth:
                    description: "Refused: Quorate sets it."
                    type: boolean
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  --peer-client-cert-file:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  --peer-client-key-file:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  --peer-key-file:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  --peer-skip-client-san-verification:
                    description: "Refused: Quorate sets it."
                    type: boolean
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  --peer-trusted-ca-file:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  --strict-reconfig-check:
                    description: "Refused: Quorate sets it."
                    type: boolean
                    x-kubernetes-validations:
                    - message: "remove this flag: members are named and joined by Quorate; use spec.replicas"
                      rule: "false"
                  --trusted-ca-file:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  --wal-dir:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: the data lives on the member's volume; use spec.storage"
                      rule: "false"
                  advertise-client-urls:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: addresses are fixed; use spec.service"
                      rule: "false"
                  auto-tls:
                    description: "Refused: Quorate sets it."
                    type: boolean
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  cert-file:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  client-cert-auth:
                    description: "Refused: Quorate sets it."
                    type: boolean
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  client-cert-file:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  client-key-file:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  config-file:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: it makes etcd ignore every other flag; list the file's settings in spec.config"
                      rule: "false"
                  data-dir:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: the data lives on the member's volume; use spec.storage"
                      rule: "false"
                  discovery:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: members are named and joined by Quorate; use spec.replicas"
                      rule: "false"
                  discovery-endpoints:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: members are named and joined by Quorate; use spec.replicas"
                      rule: "false"
                  discovery-srv:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: members are named and joined by Quorate; use spec.replicas"
                      rule: "false"
                  experimental-peer-skip-client-san-verification:
                    description: "Refused: Quorate sets it."
                    type: boolean
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  force-new-cluster:
                    description: "Refused: Quorate sets it."
                    type: boolean
                    x-kubernetes-validations:
                    - message: "remove this flag: members are named and joined by Quorate; use spec.replicas"
                      rule: "false"
                  initial-advertise-peer-urls:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: members are named and joined by Quorate; use spec.replicas"
                      rule: "false"
                  initial-cluster:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: members are named and joined by Quorate; use spec.replicas"
                      rule: "false"
                  initial-cluster-state:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: members are named and joined by Quorate; use spec.replicas"
                      rule: "false"
                  initial-cluster-token:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: members are named and joined by Quorate; use spec.replicas"
                      rule: "false"
                  key-file:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  listen-client-http-urls:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: addresses are fixed; use spec.service"
                      rule: "false"
                  listen-client-urls:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: addresses are fixed; use spec.service"
                      rule: "false"
                  listen-metrics-urls:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: addresses are fixed; use spec.service"
                      rule: "false"
                  listen-peer-urls:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: addresses are fixed; use spec.service"
                      rule: "false"
                  name:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: members are named and joined by Quorate; use spec.replicas"
                      rule: "false"
                  peer-auto-tls:
                    description: "Refused: Quorate sets it."
                    type: boolean
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  peer-cert-allowed-cn:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  peer-cert-allowed-hostname:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  peer-cert-file:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  peer-client-cert-auth:
                    description: "Refused: Quorate sets it."
                    type: boolean
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  peer-client-cert-file:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  peer-client-key-file:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  peer-key-file:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  peer-skip-client-san-verification:
                    description: "Refused: Quorate sets it."
                    type: boolean
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  peer-trusted-ca-file:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  strict-reconfig-check:
                    description: "Refused: Quorate sets it."
                    type: boolean
                    x-kubernetes-validations:
                    - message: "remove this flag: members are named and joined by Quorate; use spec.replicas"
                      rule: "false"
                  trusted-ca-file:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: certificates are issued by Quorate; use spec.tls"
                      rule: "false"
                  wal-dir:
                    description: "Refused: Quorate sets it."
                    type: string
                    x-kubernetes-validations:
                    - message: "remove this flag: the data lives on the member's volume; use spec.storage"
                      rule: "false"
                type: object
                x-kubernetes-preserve-unknown-fields: true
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
              image:
                description: "The etcd image. Without a tag or digest it is tagged v plus `version`. Default: the chart's `etcdImage`."
                maxLength: 512
                type: string
                x-kubernetes-validations:
                - message: >-
                    must be an image name such as registry.example.com/etcd, with no scheme or
                    spaces
                  rule: self.matches('^[a-zA-Z0-9][-a-zA-Z0-9._/:@]*$') && !self.contains('://')
              paused:
                default: false
                description: >-
                  Observe, report and renew certificates, and change nothing else. Missing Pods
                  are not recreated.
                type: boolean
              podTemplate:
                default: {}
                description: >-
                  An overlay on each member's Pod, whose container is named `etcd`. Objects are
                  merged, as are lists of named entries; other lists are replaced, and null removes
                  a default.
                properties:
                  metadata:
                    description: Labels and annotations for the Pod.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Added annotations.
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: Added labels.
                        type: object
                    type: object
                  spec:
                    description: Any field of a Pod's spec, such as nodeSelector, tolerations or affinity.
                    properties:
                      containers:
                        description: Changes to the main container, and added containers.
                        items:
                          description: Changes to the main container, and added containers.
                          properties:
                            args:
                              description: For added containers only.
                              items:
                                type: string
                              type: array
                            command:
                              description: For added containers only.
                              items:
                                type: string
                              type: array
                            image:
                              description: For added containers only.
                              type: string
                            name:
                              description: The name that entries are merged by.
                              maxLength: 63
                              type: string
                          required:
                          - name
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-validations:
                          - message: the member's container is named etcd; any other container needs an image
                            rule: self.name == 'etcd' || has(self.image)
                          - message: >-
                              remove image, command and args from the etcd container; use spec.image and
                              spec.config
                            rule: self.name != 'etcd' || !(has(self.image) || has(self.command) || has(self.args))
                        maxItems: 32
                        type: array
                      volumes:
                        description: Added volumes.
                        items:
                          description: Added volumes.
                          properties:
                            name:
                              description: The name that entries are merged by.
                              maxLength: 63
                              type: string
                          required:
                          - name
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-validations:
                          - message: the volumes named data and tls are Quorate's; choose another name
                            rule: "!(self.name in ['data', 'tls'])"
                        maxItems: 32
                        type: array
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              repair:
                default:
                  after: 5m
                  enabled: true
                description: What happens to a member that stays down.
                properties:
                  after:
                    default: 5m
                    description: >-
                      How long a member may be down, while the others hold quorum, before it is
                      replaced; from 10s to 720h. Keep it above the time that a node takes to reboot.
                    maxLength: 24
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a duration from 10s to 720h, with a unit of ms, s, m or h, such as 1m30s
                      rule: >-
                        type(self) == string && self.matches('^([0-9]{1,6}([.][0-9]+)?(ms|s|m|h))+$')
                        && duration(self) >= duration('10s') && duration(self) <= duration('720h')
                  enabled:
                    default: true
                    description: Whether hung members are restarted and lost ones replaced.
                    type: boolean
                type: object
              replicas:
                default: 3
                description: "Voting members: 1, 3, 5 or 7. Three survive one failure and five survive two."
                minimum: 0.0
                type: integer
                x-kubernetes-validations:
                - message: "must be 1, 3, 5 or 7: an even number survives no more failures than the odd one below it"
                  rule: self in [1, 3, 5, 7]
              resources:
                default: {}
                description: >-
                  The etcd container's resources. Without a request or limit, it asks for 100m of
                  CPU and 256Mi of memory.
                properties:
                  limits:
                    additionalProperties:
                      maxLength: 32
                      x-kubernetes-int-or-string: true
                      x-kubernetes-validations:
                      - message: must be a quantity such as 500m, 2, 512Mi or 4Gi
                        rule: type(self) == int || isQuantity(self)
                    description: "Limits, such as `memory: 4Gi`."
                    maxProperties: 16
                    type: object
                  requests:
                    additionalProperties:
                      maxLength: 32
                      x-kubernetes-int-or-string: true
                      x-kubernetes-validations:
                      - message: must be a quantity such as 500m, 2, 512Mi or 4Gi
                        rule: type(self) == int || isQuantity(self)
                    description: "Requests, such as `cpu: 500m` and `memory: 1Gi`."
                    maxProperties: 16
                    type: object
                type: object
              service:
                default:
                  type: ClusterIP
                description: The Service that applications connect to, on port 2379.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations for the Service.
                    type: object
                  name:
                    description: "The Service's name. Default: the resource's name."
                    maxLength: 63
                    type: string
                    x-kubernetes-validations:
                    - message: must start with a letter and hold only lower-case letters, digits and dashes
                      rule: self.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')
                  type:
                    default: ClusterIP
                    description: The Service's type. Add outside names and addresses to `tls.extraNames`.
                    enum:
                    - ClusterIP
                    - NodePort
                    - LoadBalancer
                    type: string
                type: object
                x-kubernetes-validations:
                - message: "name cannot be changed: it is fixed when the cluster is made"
                  rule: >-
                    has(self.name) == has(oldSelf.name) && (!has(self.name) || self.name ==
                    oldSelf.name)
              storage:
                default:
                  size: 8Gi
                  whenDeleted: Retain
                description: Each member's volume.
                properties:
                  size:
                    default: 8Gi
                    description: >-
                      The volume's size, at least 1G. etcd's quota is set from it, leaving room for
                      the log and for defragmenting.
                    maxLength: 32
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: >-
                        must be a size of at least 1G, such as 8Gi (not 8GB); etcd's log alone can take
                        400Mi
                      rule: "type(self) == int ? self >= 1000000000 : isQuantity(self) && !quantity(self).isLessThan(quantity('1G'))"
                  storageClassName:
                    description: "The storage class. Default: the Kubernetes cluster's default class."
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be the name of a StorageClass; see kubectl get storageclasses
                      rule: >-
                        self == '' ||
                        self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                  whenDeleted:
                    default: Retain
                    description: >-
                      What deleting this resource does to the volumes, CA keys and state. After
                      Retain, a resource made again under the same name takes them back.
                    enum:
                    - Retain
                    - Delete
                    type: string
                type: object
                x-kubernetes-validations:
                - message: "size cannot be changed: it is fixed when the cluster is made"
                  rule: >-
                    has(self.size) == has(oldSelf.size) && (!has(self.size) || self.size ==
                    oldSelf.size)
                - message: "storageClassName cannot be changed: it is fixed when the cluster is made"
                  rule: >-
                    has(self.storageClassName) == has(oldSelf.storageClassName) &&
                    (!has(self.storageClassName) || self.storageClassName == oldSelf.storageClassName)
              tls:
                default:
                  client: Mutual
                  validity: 2160h
                description: >-
                  TLS for clients. Members always use mutual TLS among themselves, under a CA of
                  their own.
                properties:
                  caSecret:
                    description: "A Secret with the `tls.crt` and `tls.key` of a CA to sign with. Default: a CA made for this cluster."
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be the name of a Secret, with no namespace
                      rule: >-
                        self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                  client:
                    default: Mutual
                    description: "Mutual: clients need a certificate. Server: encrypted, and any client may connect. Plain: no TLS."
                    enum:
                    - Mutual
                    - Server
                    - Plain
                    type: string
                  extraNames:
                    description: More DNS names and IP addresses for the members' server certificates.
                    items:
                      maxLength: 253
                      type: string
                      x-kubernetes-validations:
                      - message: must be a DNS name or an IP address, with no scheme or port
                        rule: >-
                          self.matches('(?i)^([*][.])?[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*[.]?$') || self.matches('^[0-9a-fA-F.]*:[0-9a-fA-F.]*:[0-9a-fA-F:.]*$')
                    maxItems: 32
                    type: array
                  validity:
                    default: 2160h
                    description: >-
                      How long certificates last, from 1m to 87600h. They are renewed after two
                      thirds of it.
                    maxLength: 24
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: >-
                        must be a duration from 1m to 87600h, with a unit of ms, s, m or h, such as
                        1m30s
                      rule: >-
                        type(self) == string && self.matches('^([0-9]{1,6}([.][0-9]+)?(ms|s|m|h))+$')
                        && duration(self) >= duration('1m') && duration(self) <= duration('87600h')
                type: object
                x-kubernetes-validations:
                - message: "caSecret and extraNames have no effect with client: Plain; remove them, or use Server or Mutual"
                  rule: self.client != 'Plain' || !(has(self.caSecret) || has(self.extraNames))
              version:
                description: "The etcd release, such as 3.6.18: 3.5.19 or later, 3.6 or 3.7. A leading v is fine."
                maxLength: 16
                type: string
                x-kubernetes-validations:
                - message: "must be a full etcd version such as 3.6.18: one of 3.5.19, 3.6.0, 3.7.0, or a later patch of these"
                  rule: >-
                    self.matches('^v?3[.][0-9][.][0-9]{1,3}$') && ((self.split('.')[1] == '5' &&
                    int(self.split('.')[2]) >= 19) || (self.split('.')[1] == '6' &&
                    int(self.split('.')[2]) >= 0) || (self.split('.')[1] == '7' && int(self.split('.')[2]) >= 0))
            required:
            - version
            type: object
            x-kubernetes-validations:
            - message: "version cannot be changed: it is fixed when the cluster is made"
              rule: >-
                has(self.version) == has(oldSelf.version) && (!has(self.version) ||
                self.version == oldSelf.version)
            - message: "image cannot be changed: it is fixed when the cluster is made"
              rule: >-
                has(self.image) == has(oldSelf.image) && (!has(self.image) || self.image ==
                oldSelf.image)
            - message: "resources cannot be changed: it is fixed when the cluster is made"
              rule: >-
                has(self.resources) == has(oldSelf.resources) && (!has(self.resources) ||
                self.resources == oldSelf.resources)
            - message: "config cannot be changed: it is fixed when the cluster is made"
              rule: >-
                has(self.config) == has(oldSelf.config) && (!has(self.config) || self.config ==
                oldSelf.config)
            - message: "podTemplate cannot be changed: it is fixed when the cluster is made"
              rule: >-
                has(self.podTemplate) == has(oldSelf.podTemplate) && (!has(self.podTemplate) ||
                self.podTemplate == oldSelf.podTemplate)
            - message: "tls cannot be changed: it is fixed when the cluster is made"
              rule: has(self.tls) == has(oldSelf.tls) && (!has(self.tls) || self.tls == oldSelf.tls)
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
        title: EtcdCluster
        type: object
        x-kubernetes-validations:
        - message: "metadata.name becomes part of Service names: start it with a letter, use no dots, and keep it to 52 characters"
          rule: >-
            self.metadata.name.size() <= 52 &&
            self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')
        - message: >-
            spec.service.name must not be NAME-N, which is a member's Service; choose
            another
          rule: "!has(self.spec.service.name) || !self.spec.service.name.matches('-[0-9]+$') || self.spec.service.name.substring(0, self.spec.service.name.lastIndexOf('-')) != self.metadata.name"
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.tally.total
      status: {}
