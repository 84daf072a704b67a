# See docs/kubernetes.md. The chart runs no database and no bucket, and makes no Secret.

image:
  # Required: where you pushed the archive from `make image`.
  repository: ""
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# Required: a Secret with `token`, the operator's token, and `fleet.key`, the key file.
secret: ""

database:
  # Required, without the password: postgres://caisson@db.internal/caisson
  url: ""
  # A Secret with `password`.
  passwordSecret: ""
  # A Secret with `ca.crt`, the authority of the server's certificate.
  caSecret: ""

bucket:
  # Required: s3://BUCKET/PREFIX
  url: ""
  # For a store other than Amazon's: https://s3.internal:9000
  endpoint: ""
  region: ""
  # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Required without serviceAccount.name.
  credentialsSecret: ""

serviceAccount:
  # An existing account, such as one that is bound to a role for the bucket.
  name: ""
  # caisson never calls Kubernetes' API. IRSA mounts a token of its own.
  mountToken: false

kvm:
  # The resource by which a device plugin gives /dev/kvm, such as devices.kubevirt.io/kvm.
  # With none, the hosts run privileged.
  resource: ""

# `emulated` needs an image with QEMU.
accel: kvm

jail:
  # A pod is delegated no cgroup, and `landlock` depends on the node's kernel.
  require:
    - seccomp
    - no capabilities
    - no new privileges
    - resource limits
    - unprivileged user
    - mount namespace
    - network namespace
    - pid namespace
    - ipc namespace
    - uts namespace

replicas: 2

# A host fits its guests under the memory limit. Kubernetes requests as much, unless told otherwise.
resources:
  requests:
    cpu: 2
  limits:
    memory: 16Gi

# Each host's data folder, which ends with its pod. Half is for cached layers, and half for what
# running guests write.
cache:
  sizeGiB: 40
  # With a class, a volume of its own. With none, an emptyDir on the node's disk.
  storageClassName: ""

service:
  type: ClusterIP
  port: 7575
  annotations: {}

# A Secret of type kubernetes.io/tls. With none, the API is plain HTTP.
tlsSecret: ""

# Whether the pods' first address is IPv6.
ipv6: false

leaseSeconds: 30
# How long a host may take to move its sandboxes away before it is killed.
drainSeconds: 900

# A new host is ready before an old one drains, which needs room for one more pod.
rollingUpdate:
  maxSurge: 1
  maxUnavailable: 0

autoscaling:
  # Needs an adapter that serves caisson_memory_used_ratio as a custom metric.
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  memoryUsedPercent: 60

# More of the configuration file, as TOML text. The chart writes [fleet] and [jail].
config: ""

extraEnv: []
extraVolumes: []
extraVolumeMounts: []
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector:
  kubernetes.io/arch: amd64
tolerations: []
affinity: {}
