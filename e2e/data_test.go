//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func (a api) claimVolume() *corev1.PersistentVolumeClaim {
	GinkgoHelper()
	size := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Mi")}
	claim, err := a.PersistentVolumeClaims("default").Create(context.Background(), &corev1.PersistentVolumeClaim{
		ObjectMeta: named("data"),
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:   corev1.VolumeResourceRequirements{Requests: size},
		},
	}, metav1.CreateOptions{})
	Expect(err).NotTo(HaveOccurred())
	return claim
}

// withVolume runs a script as an ordinary user, with the claimed volume at /data, on whichever node has that.
func withVolume(script string) *corev1.Pod {
	p := pod("", script)
	p.Labels = map[string]string{"app": "data"}
	p.Spec.Tolerations = []corev1.Toleration{{Key: controlPlaneTaint, Operator: corev1.TolerationOpExists}}
	p.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsUser: new(int64(1000))}
	claim := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}
	p.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: claim}}}
	p.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}
	return p
}

const controlPlaneTaint = "node-role.kubernetes.io/control-plane"

// storeData writes a ConfigMap and a volume.
func (a api) storeData() {
	GinkgoHelper()
	a.storeDataOn(nil)
}

func (a api) storeDataOn(nodeSelector map[string]string) {
	GinkgoHelper()
	Expect(a.ConfigMaps("default").Create(context.Background(), &corev1.ConfigMap{
		ObjectMeta: named("kept"), Data: map[string]string{"written": "first"},
	}, metav1.CreateOptions{})).Error().NotTo(HaveOccurred())
	a.claimVolume()
	// Only its owner can read it, so a copy must keep the owner.
	writer := withVolume("umask 077; echo first >/data/file")
	writer.Spec.NodeSelector = nodeSelector
	a.runPod(writer)
}

func (a api) expectData() {
	GinkgoHelper()
	kept := must(a.ConfigMaps("default").Get(context.Background(), "kept", metav1.GetOptions{}))
	Expect(kept.Data).To(HaveKeyWithValue("written", "first"))
	Expect(a.runPod(withVolume("cat /data/file"))).To(Equal("first\n"))
}

// writer is a client that keeps writing, and remembers which writes were acknowledged.
type writer struct {
	api
	stop func()

	mu           sync.Mutex
	acknowledged []string
	times        []time.Time
}

func (a api) startWriter() *writer {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	w := &writer{api: a, stop: func() { cancel(); running.Wait() }}
	DeferCleanup(w.stop)
	run := time.Now().UnixNano()
	running.Go(func() {
		for i := 0; ctx.Err() == nil; i++ {
			name := fmt.Sprintf("write-%d-%d", run, i)
			tryCtx, cancel := context.WithTimeout(ctx, 5*time.Second)
			if a.createConfigMap(tryCtx, named(name)) == nil {
				w.mu.Lock()
				w.acknowledged, w.times = append(w.acknowledged, name), append(w.times, time.Now())
				w.mu.Unlock()
			}
			cancel()
			time.Sleep(100 * time.Millisecond)
		}
	})
	return w
}

func (w *writer) count() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.acknowledged)
}

func (w *writer) expectProgress() {
	GinkgoHelper()
	Eventually(w.count).Should(BeNumerically(">=", w.count()+10))
}

func (w *writer) expectNothingLost() {
	GinkgoHelper()
	w.expectProgress()
	w.stop()
	list, err := w.ConfigMaps("default").List(context.Background(), metav1.ListOptions{})
	Expect(err).NotTo(HaveOccurred())
	stored := map[string]bool{}
	for _, item := range list.Items {
		stored[item.Name] = true
	}
	for _, name := range w.acknowledged {
		Expect(stored[name]).To(BeTrue(), "the acknowledged write %s is lost", name)
	}
}

// longestGap is the longest time between two of some moments, which are in order.
func longestGap(times []time.Time) (longest time.Duration) {
	for i := 1; i < len(times); i++ {
		longest = max(longest, times[i].Sub(times[i-1]))
	}
	return longest.Round(10 * time.Millisecond)
}

func (a api) createConfigMap(ctx context.Context, meta metav1.ObjectMeta) error {
	_, err := a.ConfigMaps("default").Create(ctx, &corev1.ConfigMap{ObjectMeta: meta}, metav1.CreateOptions{})
	return err
}
