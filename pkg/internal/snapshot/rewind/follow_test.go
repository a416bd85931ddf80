package rewind

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/snapshot/objects"
)

const (
	dns     = "deployments/kube-system/coredns"
	kubectl = "kubectl-edit"
)

// sign makes a field manager the last to have written an object.
func (c *cluster) sign(key, manager, subresource string) {
	edit(c, key, func(o apiObject) {
		at := metav1.NewTime(time.Unix(c.revision, 0))
		entry := metav1.ManagedFieldsEntry{Manager: manager, Subresource: subresource, Time: &at}
		o.SetManagedFields(append(o.GetManagedFields(), entry))
	})
}

// configure makes or changes a ConfigMap.
func (c *cluster) configure(path, manager, value string) {
	key := "configmaps/" + path
	if c.set[key] == nil {
		c.create(key, &corev1.ConfigMap{})
	}
	edit(c, key, func(m *corev1.ConfigMap) { m.Data = map[string]string{"value": value} })
	c.sign(key, manager, "")
}

func valueIn(set objects.Set, path string) string {
	if o := set["configmaps/"+path]; o != nil {
		return objects.As[*corev1.ConfigMap](o).Data["value"]
	}
	return "absent"
}

func TestWhichConfigMapsFollow(t *testing.T) {
	ours := kube.ApplyOptions.FieldManager
	for _, test := range []struct {
		// The authors are "" where the state lacks the ConfigMap.
		path, savedBy, newerBy, want string
	}{
		{"kube-system/kube-proxy", "kubeadm", "kubeadm", "newer"},
		{"kube-system/kube-proxy", "k0s", "k0s", "newer"},
		{"kube-system/kube-proxy", "deploy@server", "deploy@server", "newer"},
		{"kube-system/kube-proxy", "", "kubeadm", "newer"},
		{"kube-system/kube-proxy", "kubeadm", "", "saved"},
		{"kube-system/kube-proxy", kubectl, "kubeadm", "saved"},
		{"kube-system/kube-proxy", "kubeadm", kubectl, "saved"},
		{"kube-system/kubeadm-config", kubectl, "kubeadm", "newer"},
		{"kube-public/cluster-info", "kubeadm", "kubeadm", "saved"},
		{"kube-public/local-registry-hosting", "", ours, "newer"},
		{"kube-public/local-registry-hosting", ours, "", "absent"},
		{"kube-public/local-registry-hosting", kubectl, "", "saved"},
		{"default/from-a-manifest", "", ours, "absent"},
		{"made-since/config", "", "kube-apiserver", "absent"},
	} {
		saved := newCluster()
		saved.create("namespaces/kube-public", &corev1.Namespace{})
		newer := saved.copy()
		if test.savedBy != "" {
			saved.configure(test.path, test.savedBy, "saved")
		}
		if test.newerBy != "" {
			newer.configure(test.path, test.newerBy, "newer")
		}
		expect(t, fmt.Sprint(test), valueIn(must(Follow(saved.saved(), newer.set)), test.path), test.want)
	}
}

// k3s runs the controller manager in its own process, and so under its own name.
func TestWhatTheControllersOfK3sHaveWrittenForUsersDoesNotFollow(t *testing.T) {
	c := newCluster()
	c.configure("default/saved", kubectl, "saved")
	c.sign("configmaps/default/saved", "k3s", "")
	saved := c.saved()
	c.bind("data", "pvc-1")
	c.create("services/endpoints/default/web", &corev1.Endpoints{}) //nolint:staticcheck // Clusters still have them.
	for _, name := range []string{"default/saved", "default/later"} {
		c.configure(name, kubectl, "newer")
	}
	for key := range c.set {
		if saved[key] == nil || key == "configmaps/default/saved" {
			c.sign(key, "k3s", "")
		}
	}
	expect(t, "the saved state is unchanged", maps.Equal(must(Follow(saved, c.set)), saved), true)
}

func keysUnder(set objects.Set, starts ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Sorted(maps.Keys(set)), func(key string) bool {
		return !slices.ContainsFunc(starts, func(start string) bool { return strings.HasPrefix(key, start) })
	}), " ")
}

func (c *cluster) upgradeDNS() {
	c.roll("kube-system/coredns", "v2")
	c.sign(dns, "kubeadm", "")
	c.sign(dns, "kube-controller-manager", "status")
}

func TestAResetAfterAnUpgradeLeavesTheNewAddonsRunning(t *testing.T) {
	c := newCluster()
	c.sign(dns, "kubeadm", "")
	saved := c.saved()
	c.deploy("default/web")
	c.upgradeDNS()
	running := keysUnder(c.set, "pods/kube-system/", "replicasets/kube-system/")
	c.reset(&Rewind{Target: must(Follow(saved, c.set))})
	expect(t, "what runs", keysUnder(c.set, "pods/", "replicasets/"), running)
}

func TestAnAddonThatTheUserHadChangedGetsOnlyTheNewImage(t *testing.T) {
	c := newCluster()
	edit(c, dns, func(d *appsv1.Deployment) { d.Spec.MinReadySeconds = 7 })
	c.sign(dns, kubectl, "")
	saved := c.saved()
	edit(c, dns, func(d *appsv1.Deployment) { d.Spec.MinReadySeconds = 0 })
	c.upgradeDNS()
	got := objects.As[*appsv1.Deployment](must(Follow(saved, c.set))[dns])
	expect(t, "the image", got.Spec.Template.Spec.Containers[0].Image, "v2")
	expect(t, "the user's setting", got.Spec.MinReadySeconds, 7)
	expect(t, "its controller has work to do", got.Generation > got.Status.ObservedGeneration, true)
}

func TestScalingAnAddonIsNoUpgrade(t *testing.T) {
	c := newCluster()
	c.sign(dns, "kubeadm", "")
	saved := c.saved()
	edit(c, dns, func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(5)) })
	c.sign(dns, kubectl, "scale")
	expect(t, "the Deployment", must(Follow(saved, c.set))[dns], saved[dns])
}

func TestOnlyABuiltinAPIThatIsNoLongerServedIsDropped(t *testing.T) {
	const prefix = "apiregistration.k8s.io/apiservices/"
	c := newCluster()
	for name, managed := range map[string]string{"v1beta3.dropped": "onstart", "v1.example.com": "true"} {
		c.write(prefix+name, fmt.Appendf(nil, `{"kind":"APIService","metadata":{"uid":%q,"labels":`+
			`{"kube-aggregator.kubernetes.io/automanaged":%q},"managedFields":[{"manager":"kube-apiserver"}]}}`, name, managed))
	}
	saved := c.saved()
	c.remove(prefix)
	expect(t, "the APIServices", keysUnder(must(Follow(saved, c.set)), prefix), prefix+"v1.example.com")
}

func TestFollowingIsIdempotentAndTakesNothingOfTheUsers(t *testing.T) {
	for seed := range uint64(100) {
		random, c := rand.New(rand.NewPCG(seed, 0)), newCluster()
		c.sign(dns, "kubeadm", "")
		change := func(value string) {
			for range 4 {
				name := fmt.Sprint("kube-system/config", random.IntN(4))
				if random.IntN(2) == 0 {
					c.configure(name, kubectl, value+" by the user")
				} else {
					c.configure(name, "kubeadm", value)
				}
			}
		}
		change("saved")
		saved := c.saved()
		before := string(saved.Encode())
		change("newer")
		c.upgradeDNS()
		once := must(Follow(saved, c.set))
		what := fmt.Sprint("seed ", seed)
		expect(t, what+": the saved state is untouched", string(saved.Encode()) == before, true)
		expect(t, what+": again", maps.Equal(must(Follow(once, c.set)), once), true)
		expect(t, what+": has a user's change", strings.Contains(string(once.Encode()), "newer by the user"), false)
		for i := range 4 {
			if name := fmt.Sprint("kube-system/config", i); valueIn(saved, name) == "saved by the user" {
				expect(t, what+": "+name, valueIn(once, name), "saved by the user")
			}
		}
	}
}

func TestAnEmptyEtcdGetsTheNodesAndWhatNothingWouldMakeAgain(t *testing.T) {
	c := newCluster()
	// Only the keys count.
	for _, key := range []string{
		"csinodes/node", "leases/kube-node-lease/node", "masterleases/192.0.2.1", "secrets/kube-system/k3s-serving",
	} {
		c.create(key, &corev1.Secret{})
	}
	live := objects.Set{"minions/node": {}, "secrets/kube-system/k3s-serving": {}}
	var keys []string
	for _, o := range Unreset(c.set, live) {
		keys = append(keys, o.Key)
	}
	expect(t, "the keys", strings.Join(keys, " "), "csinodes/node minions/node")
}
