//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	busybox   = "busybox:1.37.0"
	lookUpAPI = "nslookup -type=a kubernetes.default.svc.cluster.local"
)

// api is a cluster as its user sees it: through the kubeconfig and the published port.
type api struct{ corev1client.CoreV1Interface }

func (u user) api(cluster string) api {
	GinkgoHelper()
	file := must(clientcmd.LoadFromFile(u.kubeconfig))
	overrides := &clientcmd.ConfigOverrides{CurrentContext: "kind-" + cluster}
	config := must(clientcmd.NewDefaultClientConfig(*file, overrides).ClientConfig())
	config.Timeout = 30 * time.Second
	config.QPS = -1
	return api{must(corev1client.NewForConfig(config))}
}

func (a api) nodes() []corev1.Node {
	GinkgoHelper()
	return must(a.Nodes().List(context.Background(), metav1.ListOptions{})).Items
}

func (a api) node(name string) *corev1.Node {
	GinkgoHelper()
	return must(a.Nodes().Get(context.Background(), name, metav1.GetOptions{}))
}

func (a api) systemSecrets() []corev1.Secret {
	GinkgoHelper()
	return must(a.Secrets("kube-system").List(context.Background(), metav1.ListOptions{})).Items
}

// getServiceAccount fails until pods can be created in the namespace.
func (a api) getServiceAccount(namespace string) error {
	_, err := a.ServiceAccounts(namespace).Get(context.Background(), "default", metav1.GetOptions{})
	return err
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

func (a api) createService(name string, port int32, spec corev1.ServiceSpec) *corev1.Service {
	GinkgoHelper()
	spec.Ports = []corev1.ServicePort{{Port: port}}
	service := &corev1.Service{ObjectMeta: named(name), Spec: spec}
	return must(a.Services("default").Create(context.Background(), service, metav1.CreateOptions{}))
}

func addressOf(node corev1.Node) string {
	for _, address := range node.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			return address.Address
		}
	}
	return ""
}

// expectUsable holds create to its promise. The checks before the pod do not wait.
func (a api) expectUsable(nodeCount int) {
	GinkgoHelper()
	Expect(a.nodes()).To(And(HaveLen(nodeCount), HaveEach(HaveField("Status.Conditions",
		ContainElement(And(HaveField("Type", corev1.NodeReady), HaveField("Status", corev1.ConditionTrue)))))))
	Expect(a.getServiceAccount("default")).To(Succeed())
	service := must(a.Services("default").Get(context.Background(), "kubernetes", metav1.GetOptions{}))
	Expect(a.runPod(pod("", lookUpAPI))).To(ContainSubstring(service.Spec.ClusterIP + "\n"))
}

func (a api) expectNoRestarts() {
	GinkgoHelper()
	pods, err := a.Pods("").List(context.Background(), metav1.ListOptions{})
	Expect(err).NotTo(HaveOccurred())
	Expect(pods.Items).NotTo(BeEmpty())
	for _, p := range pods.Items {
		for _, status := range p.Status.ContainerStatuses {
			Expect(status.RestartCount).To(BeZero(), func() string {
				options := &corev1.PodLogOptions{Previous: true, TailLines: new(int64(10))}
				log, _ := a.Pods(p.Namespace).GetLogs(p.Name, options).DoRaw(context.Background())
				return fmt.Sprintf("%s ended with %+v\n%s", p.Name, status.LastTerminationState.Terminated, log)
			})
		}
	}
}

// pod runs a shell script once: on the given node, or where the scheduler puts it.
func pod(node, script string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "test-", Namespace: "default"},
		Spec: corev1.PodSpec{
			NodeName: node, RestartPolicy: corev1.RestartPolicyNever, TerminationGracePeriodSeconds: new(int64(1)),
			Containers: []corev1.Container{{Name: "test", Image: busybox, Command: []string{"sh", "-ec", script}}},
		},
	}
}

// startPod returns the pod once it is in one of the phases.
func (a api) startPod(p *corev1.Pod, phases ...corev1.PodPhase) *corev1.Pod {
	GinkgoHelper()
	pods := a.Pods(p.Namespace)
	p, err := pods.Create(context.Background(), p, metav1.CreateOptions{})
	Expect(err).NotTo(HaveOccurred())
	name := p.Name
	Eventually(func() (corev1.PodStatus, error) {
		p, err = pods.Get(context.Background(), name, metav1.GetOptions{})
		return p.Status, err
	}).Should(HaveField("Phase", BeElementOf(phases)))
	return p
}

// runPod returns the output of a pod that must succeed.
func (a api) runPod(p *corev1.Pod) string {
	GinkgoHelper()
	p = a.startPod(p, corev1.PodSucceeded, corev1.PodFailed)
	output, err := a.Pods("default").GetLogs(p.Name, &corev1.PodLogOptions{}).DoRaw(context.Background())
	Expect(err).NotTo(HaveOccurred())
	Expect(p.Status.Phase).To(Equal(corev1.PodSucceeded), string(output))
	return string(output)
}

// download is a script that prints a page, as soon as its server answers.
func download(url string) string {
	return "until wget -qO- http://" + url + " 2>/dev/null; do sleep 0.2; done"
}

func (a api) expectTrafficBetween(clientNode, serverNode string) {
	GinkgoHelper()
	server := a.startPod(pod(serverNode, "echo across >/tmp/words; httpd -f -p 8000 -h /tmp"), corev1.PodRunning)
	script := "timeout 60 sh -c 'until wget -T 3 -qO- http://" + server.Status.PodIP + ":8000/words; do sleep 1; done'"
	Expect(a.runPod(pod(clientNode, script))).To(HaveSuffix("across\n"))
}
