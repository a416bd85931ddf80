//go:build e2e

package e2e

import (
	"fmt"
	"strconv"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// In the default namespace all is denied, but that friends may reach the server.
const defaultDeny = `
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: deny}
spec: {podSelector: {}, policyTypes: [Ingress, Egress]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: from-friends}
spec: {podSelector: {matchLabels: {role: server}}, ingress: [{from: [{podSelector: {matchLabels: {role: friend}}}]}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: friends}
spec: {podSelector: {matchLabels: {role: friend}}, policyTypes: [Egress], egress: [{}]}
`

// onlyOn is a patch that keeps a DaemonSet's pods to the nodes of one operating system.
func onlyOn(os string) string {
	return fmt.Sprintf(`{"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/os": %q}}}}}`, os)
}

func defaultDenySpecs(shared *sharedCluster) {
	var (
		u                    user
		k                    api
		controlPlane, worker string
		// No policy selects open, which notes each connection to port 80. guarded is the server.
		open, guarded *corev1.Pod
	)
	kubectl := func(args ...string) string {
		GinkgoHelper()
		return u.kubectl(controlPlane, "", args...)
	}
	onNode := func(node string) string { return fmt.Sprintf(`--overrides={"spec": {"nodeName": %q}}`, node) }
	// tryOnce starts a pod on the worker whose only act is to connect.
	tryOnce := func(name, role, address string) (phase func() string) {
		kubectl("run", name, "--image="+busybox, "--restart=Never", "--labels=role="+role, onNode(worker),
			"--", "nc", "-w", "3", address, "80", "-e", "true")
		return func() string { return kubectl("get", "pod", name, "-o", "jsonpath={.status.phase}") }
	}
	expectVerdicts := func(round string) {
		GinkgoHelper()
		egress := tryOnce("egress-"+round, "stranger", open.Status.PodIP)
		friend := tryOnce("friend-"+round, "friend", guarded.Status.PodIP)
		Eventually(egress).Should(BeElementOf("Succeeded", "Failed"))
		Eventually(friend).Should(BeElementOf("Succeeded", "Failed"))
		Expect([]string{egress(), friend()}).To(Equal([]string{"Failed", "Succeeded"}))
	}
	// noted returns who has got through to a pod that runs noteCallers, in any of its containers' lives.
	const noteCallers = `nc -ll -p 80 -e sh -c 'cat >>/notes/callers'`
	noted := func(p *corev1.Pod) []string {
		const list = "touch /notes/callers; sort -u /notes/callers"
		return strings.Fields(kubectl("exec", "-n", p.Namespace, p.Name, "--", "sh", "-c", list))
	}
	lasting := func(namespace, node, role, script string) *corev1.Pod {
		p := pod(node, "trap exit TERM; "+script+" & wait")
		p.Namespace, p.Labels, p.Spec.RestartPolicy = namespace, map[string]string{"role": role}, corev1.RestartPolicyAlways
		p.Spec.Volumes = []corev1.Volume{{Name: "notes"}}
		p.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "notes", MountPath: "/notes"}}
		return k.startPod(p, corev1.PodRunning)
	}
	// call is a script that gives its role to the addresses, over and over from its first moment.
	call := func(role, addresses string) string {
		const script = "while :; do for a in %s; do echo %s | timeout 1 nc $a 80 & done; sleep 0.2; done 2>/dev/null"
		return fmt.Sprintf(script, addresses, role)
	}
	var newPod *corev1.Pod

	BeforeAll(func() {
		u, k = shared.user, shared.api(shared.name)
		controlPlane, worker = shared.controlPlane, shared.worker2
		Expect(u.onNode(worker, "iptables-save -t mangle")).NotTo(ContainSubstring("KINDLIKE"))
		kubectl("create", "namespace", "open")
		Eventually(k.getServiceAccount).WithArguments("open").Should(Succeed())
		open = lasting("open", controlPlane, "open", noteCallers)
		u.kubectl(controlPlane, defaultDeny, "apply", "-f", "-")
		guarded = lasting("default", controlPlane, "server", noteCallers)
	})

	It("a pod that connects once gets the policy's verdict", func() { expectVerdicts("first") })

	It("a new pod neither reaches others nor is reached", func() {
		friend := lasting("default", worker, "friend", call("friend", open.Status.PodIP+" "+guarded.Status.PodIP))
		// The worker hands out addresses in order, and from the start after a restart, so these cover its next pods.
		subnet := strings.TrimSuffix(k.node(worker).Spec.PodCIDR, "0/24")
		latest := must(strconv.Atoi(strings.TrimPrefix(friend.Status.PodIP, subnet)))
		addresses := fmt.Sprintf("$(seq 2 %d | sed 's/^/%s/')", latest+6, subnet)
		lasting("open", controlPlane, "outsider", call("outsider", addresses))
		lasting("open", worker, "outsider", call("outsider", open.Status.PodIP+" "+guarded.Status.PodIP))
		control := lasting("open", worker, "open", noteCallers)
		newPod = lasting("default", worker, "stranger", noteCallers+" & "+call("stranger", open.Status.PodIP))
		Eventually(noted).WithArguments(control).Should(ConsistOf("outsider"))
		Expect(noted(newPod)).To(BeEmpty())
		Expect(noted(open)).To(ConsistOf("friend", "outsider"))
		Expect(noted(guarded)).To(ConsistOf("friend"))
	})

	It("that holds after a stop and a start, which hand the addresses out anew", Label("full"), func() {
		u.mustRun("stop", "node", worker)
		kubectl("exec", "-n", "open", open.Name, "--", "sh", "-c", ": >/notes/callers")
		u.mustRun("start", "node", worker)
		expectVerdicts("restarted")
		Eventually(noted).WithArguments(open).Should(ContainElements("friend", "outsider"))
		Expect(noted(open)).NotTo(ContainElement("stranger"))
		Eventually(func() (bool, error) {
			p, err := k.Pods("default").Get(GinkgoT().Context(), newPod.Name, metav1.GetOptions{})
			return err == nil && p.Status.ContainerStatuses[0].Ready, err
		}).Should(BeTrue())
		Expect(noted(newPod)).To(BeEmpty())
		Expect(noted(guarded)).To(ConsistOf("friend"))
	})

	It("while no kindnet pod runs, a new pod waits, also on a node that has just booted", Label("full"), func() {
		kindnetPods := func() string { return kubectl("get", "pods", "-n", "kube-system", "-l", "app=kindnet", "-o", "name") }
		selectNodes := func(os string) { kubectl("patch", "daemonset", "kindnet", "-n", "kube-system", "-p", onlyOn(os)) }
		selectNodes("none")
		Eventually(kindnetPods).Should(BeEmpty())
		lasting("default", worker, "friend", call("latecomer", guarded.Status.PodIP))
		expectHeld := func(name string) {
			phase := tryOnce(name, "friend", open.Status.PodIP)
			Eventually(phase).Should(BeElementOf("Succeeded", "Failed"))
			Expect(phase()).To(Equal("Failed"))
		}
		expectHeld("unattended")
		docker("restart", "--time", "1", worker)
		expectHeld("rebooted")
		Expect(noted(guarded)).To(ConsistOf("friend"))
		selectNodes("linux")
		Eventually(noted).WithArguments(guarded).Should(ConsistOf("friend", "latecomer"))
	})

	It("no rule stays when the last policy goes", func() {
		kubectl("delete", "networkpolicies", "--all")
		Eventually(u.onNode).WithArguments(worker, "iptables-save -t mangle").Should(containNone("KINDLIKE"))
		Eventually(noted).WithArguments(open).Should(ContainElement("stranger"))
	})
}

var _ = It("A rebooted host holds pods back until kindnet runs, and reset leaves no rule", Label("full"), func() {
	l := newLab("policy")
	machine := l.addHost("a", bookwormImage(), 0)
	c, before := testCluster{l.user, prefix + "-policy-host"}, listing(machine)
	c.apply(c.configWith("{ssh: {host: "+machine+"}}")+jumpSSH, "--accept-new-host-keys")
	selectNodes := func(os string) {
		onHost(machine, `kubectl patch daemonset kindnet -n kube-system -p "$1"`, onlyOn(os))
	}
	// try has a new pod connect to the jump host's SSH port once.
	try := func(role string) string {
		p := pod(c.name+"-control-plane", "nc -w 3 "+l.address(0, 2)+" 22 -e true 2>/dev/null && echo reached || true")
		p.Labels = map[string]string{"role": role}
		return c.api(c.name).runPod(p)
	}
	Expect(try("stranger")).To(Equal("reached\n"))

	selectNodes("none")
	Eventually(onHost).WithArguments(machine, "kubectl get pods -n kube-system -l app=kindnet -o name").Should(BeEmpty())
	onHost(machine, `echo "$1" | kubectl apply -f -`, defaultDeny)
	docker("restart", "--time", "5", machine)
	awaitSSH(machine)
	Eventually(onHost).WithArguments(machine, "kubectl get --raw /readyz 2>/dev/null || true").Should(Equal("ok"))
	Expect(onHost(machine, "iptables -t mangle -S KINDLIKE-HOLD-FROM")).To(ContainSubstring("DROP"))
	Expect(try("friend")).To(BeEmpty())

	selectNodes("linux")
	Eventually(try).WithArguments("friend").Should(Equal("reached\n"))
	Expect(try("stranger")).To(BeEmpty())
	c.mustRun("delete", "cluster", "-n", c.name, "--yes")
	expectAsBefore(machine, before)
})
