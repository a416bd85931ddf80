//go:build e2e

package e2e

import (
	"fmt"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	corev1 "k8s.io/api/core/v1"
)

const podsMarker = "what one pod tells another"

// published is a web server in a pod, with a Service, a node port and a host port.
type published struct {
	pod     *corev1.Pod
	service *corev1.Service
}

const publishedHostPort = 8088

func (a api) publish(node string) published {
	GinkgoHelper()
	p := pod(node, "mkdir /www; echo "+podsMarker+" >/www/index.html; httpd -f -p 80 -h /www")
	p.Labels, p.Spec.RestartPolicy = map[string]string{"on": node}, corev1.RestartPolicyAlways
	p.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: publishedHostPort}}
	spec := corev1.ServiceSpec{Type: corev1.ServiceTypeNodePort, Selector: p.Labels}
	return published{a.startPod(p, corev1.PodRunning), a.createService(node, 80, spec)}
}

// reachedBy names the ways by which a machine that is in no cluster gets the page from the pod's host.
func (p published) reachedBy(bystander string) []string {
	GinkgoHelper()
	host, pod, nodePort := p.pod.Status.HostIP, p.pod.Status.PodIP, int(p.service.Spec.Ports[0].NodePort)
	script := fmt.Sprintf(`host=$1 pod=$2 service=$3
try() { [ -z "$(eval "$2")" ] || echo "$1"; }
ip route replace "$pod" via "$host"; ip route replace "$service" via "$host"
try route '%s' & try cluster-ip '%s' & try node-port '%s' & try host-port '%s' & wait
ip route delete "$pod"; ip route delete "$service"`,
		fetch(pod, 80), fetch(p.service.Spec.ClusterIP, 80), fetch(host, nodePort), fetch(host, publishedHostPort))
	return strings.Fields(onHost(bystander, script, host, pod, p.service.Spec.ClusterIP))
}

// datagramsFrom names the ways by which a bystander gets a datagram to the pod. No answer has to come back.
func (p published) datagramsFrom(bystander, host string) (ways []string) {
	GinkgoHelper()
	const send = `host=$1 pod=$2 posing=${2%.*}.250
send() { for try in 1 2 3; do echo >"/dev/udp/$pod/9"; done 2>/dev/null || true; }
ip address add "$posing" dev lo
case $3 in
spoofing) ip route add "$pod" via "$host" src "$posing" ;;
tunnel)
  mac=02$(printf "$(printf '\\x%02x' ${host//./ })" | sha256sum | cut -c 1-10 | sed 's/../:&/g')
  ip link add way up type vxlan id 1074 remote "$host" dstport 4789
  ip neighbour add "$pod" lladdr "$mac" dev way; ip route add "$pod" dev way src "$posing" ;;
esac
send; sleep 0.3
ip route delete "$pod"; ip address delete "$posing/32" dev lo; ip link delete way 2>/dev/null || true`
	// The pod counts datagrams for a port that it does not have.
	const count = `grep '^Udp: [0-9]' /proc/net/snmp | cut -d ' ' -f 3`
	for _, way := range []string{"spoofing", "tunnel"} {
		before := p.inPod(host, count)
		onHost(bystander, send, p.pod.Status.HostIP, p.pod.Status.PodIP, way)
		if p.inPod(host, count) != before {
			ways = append(ways, way)
		}
	}
	return ways
}

// inPod runs a script in the pod, by other means than the API.
func (p published) inPod(host, script string) string {
	GinkgoHelper()
	const run = `crictl exec "$(crictl ps --quiet --label "io.kubernetes.pod.name=$1")" sh -c "$2"`
	return onHost(host, run, p.pod.Name, script)
}
