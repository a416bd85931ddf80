//go:build e2e

package e2e

import (
	"fmt"
	"net/netip"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
)

// openPorts summarises which ports answered a client. A port counts only if it did so at every address of the server,
// and port 80 at its Service too.
func openPorts(answers string, addresses int) string {
	var open []string
	for _, port := range []string{"80", "81", "90"} {
		got, want := strings.Count(answers, port), addresses
		if port == "80" {
			got += strings.Count(answers, "service")
			want++
		}
		if got == want {
			open = append(open, port)
		} else if got > 0 {
			open = append(open, port+"-partly")
		}
	}
	return strings.Join(open, " ")
}

// expectPoliciesEnforced tries, under one policy after another, each of three clients on each of a server's ports.
func expectPoliciesEnforced(u user, k api, controlPlane, worker string) {
	kubectl := func(stdin string, args ...string) string { return u.kubectl(controlPlane, stdin, args...) }
	kubectl("", "create", "namespace", "other")
	Eventually(k.getServiceAccount).WithArguments("other").Should(Succeed())
	start := func(namespace, node, role string) *corev1.Pod {
		p := pod(node, "httpd -p 80; httpd -p 81; httpd -f -p 90")
		p.Namespace, p.Labels = namespace, map[string]string{"role": role}
		p.Spec.Containers[0].Ports = []corev1.ContainerPort{{Name: "admin", ContainerPort: 90}}
		return k.startPod(p, corev1.PodRunning)
	}
	server := start("default", worker, "server")
	clients := []*corev1.Pod{
		start("default", worker, "near"), start("default", controlPlane, "far"), start("other", controlPlane, "far"),
	}
	service := k.createService("guarded", 80, corev1.ServiceSpec{Selector: server.Labels})

	// reached gives the ports that each client reaches, if all of the server's addresses agree.
	reached := func() string {
		var script string
		for _, address := range server.Status.PodIPs {
			for _, port := range []string{"80", "81", "90"} {
				script += fmt.Sprintf("(nc -w 1 %s %s </dev/null && echo %[2]s) & ", address.IP, port)
			}
		}
		script += fmt.Sprintf("(nc -w 1 %s 80 </dev/null && echo service) & wait", service.Spec.ClusterIP)
		var all []string
		for _, client := range clients {
			answers := kubectl("", "exec", "-n", client.Namespace, client.Name, "--", "sh", "-c", script)
			all = append(all, openPorts(answers, len(server.Status.PodIPs)))
		}
		return strings.Join(all, "|")
	}
	blocksWithout := func(excepted *corev1.Pod) string {
		var blocks []string
		for _, assigned := range excepted.Status.PodIPs {
			address := netip.MustParseAddr(assigned.IP)
			const block = "{ipBlock: {cidr: '%s', except: ['%s/%d']}}"
			blocks = append(blocks, fmt.Sprintf(block, must(address.Prefix(8)), address, address.BitLen()))
		}
		return strings.Join(blocks, ", ")
	}

	const everything, toServer = "80 81 90", "podSelector: {matchLabels: {role: server}}, "
	for _, test := range []struct{ spec, want string }{
		{toServer + "policyTypes: [Ingress]", "||"},
		{toServer + `ingress: [
			{from: [{podSelector: {matchExpressions: [{key: role, operator: In, values: [far]}]}}],
				ports: [{port: 80, endPort: 81}]},
			{from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: other}}}],
				ports: [{port: admin}]}]`, "|80 81|90"},
		{toServer + "ingress: [{from: [" + blocksWithout(clients[1]) + "]}]", everything + "||" + everything},
		{`podSelector: {}, policyTypes: [Egress],
			egress: [{to: [{podSelector: {}}], ports: [{port: admin}, {port: 81, protocol: UDP}]}]`, "90|90|" + everything},
	} {
		By(test.spec)
		const policy = "apiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata: {name: test}\nspec: {%s}\n"
		kubectl(fmt.Sprintf(policy, strings.Join(strings.Fields(test.spec), " ")), "apply", "-f", "-")
		Eventually(reached).Should(Equal(test.want))
	}
	kubectl("", "delete", "networkpolicy", "test")
	Eventually(reached).Should(Equal(everything + "|" + everything + "|" + everything))
}
