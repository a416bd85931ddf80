#!/usr/bin/env bash
# The test inside the guest. See test.sh.
set -euo pipefail
cd /mnt/share
# The serial port is a terminal, but the host keeps a log of it.
export NO_COLOR=1

expect() {
  [[ $2 == "$3" ]] || {
    echo "FAIL: $1 is '$2', not '$3'"
    exit 1
  }
  echo "ok: $1 is $3"
}

kubectl() { kindlike exec kind-control-plane -- kubectl "$@"; }

expect "the cgroup filesystem" "$(stat --file-system --format %T /sys/fs/cgroup)" cgroup2fs

install agent.test faults.test /usr/local/bin/
KINDLIKE_TEST_VM=1 faults.test -test.v -test.timeout 30m
KINDLIKE_TEST_VM=1 agent.test -test.v -test.timeout 30m -test.parallel 1 \
  -test.run 'WireGuard|RemovedHost|RepairsItself|Neighbour'
if [[ $(<scope) == network ]]; then
  touch passed
  exit
fi

ip link add outside up type dummy
ip address add 192.0.2.2/24 dev outside
ip route add default via 192.0.2.1

# What a slow run spent its time on, for the host to read.
top -b -d 60 -w 140 -o %CPU >top.log &

install kindlike /usr/local/bin/
kindlike delete clusters --all
image=$(<image-name)
if ! docker image inspect "$image" >/dev/null 2>&1; then
  docker image prune --all --force >/dev/null
  echo "Loading $image"
  docker load --quiet --input image.tar
fi

# IPVS needs kernel modules, which makes this the one place where it is sure to run.
kindlike create cluster --image "$image" --timeout 45m --config - <<'CONFIG'
kind: Cluster
apiVersion: kindlike/v1alpha1
networking: {kubeProxyMode: ipvs}
CONFIG
expect "kube-proxy's mode" "$(kindlike exec kind-control-plane -- curl --silent 127.0.0.1:10249/proxyMode)" ipvs

kubectl apply --filename - <<'POD'
apiVersion: v1
kind: Pod
metadata: {name: probe}
spec:
  restartPolicy: Never
  containers:
  - name: probe
    image: busybox:1.37.0
    command: [sh, -ec, "nslookup -type=a kubernetes.default.svc.cluster.local >/dev/null; cat /sys/fs/cgroup/memory.max"]
    resources:
      limits: {memory: 64Mi}
POD
kubectl wait pod/probe --for 'jsonpath={.status.containerStatuses[0].state.terminated}' --timeout 15m
expect "the memory limit of a pod that resolved a name" "$(kubectl logs probe)" $((64 << 20))
kubectl get pods --all-namespaces

kindlike delete cluster
expect "the count of containers left" "$(docker ps --all --quiet | wc -l)" 0
touch passed
