# The config of the local registry, which is Debian's build of the CNCF's Distribution.
version: 0.1
log:
  level: warn
  accesslog: {disabled: true}
storage:
  filesystem: {rootdirectory: /var/lib/registry}
  delete: {enabled: true}
http:
  addr: ":5000"
  # There is one instance, so this need not be secret. Without it, each start logs a warning.
  secret: kindlike
