package rewind

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kindlike/kindlike/pkg/internal/kube"
)

// installAddon makes an add-on's Deployment and Secret. Only the Secret has no label, as if it were encrypted.
func installAddon(c *cluster, owner string) {
	c.deploy("kube-system/metrics-server")
	for key := range c.set {
		if strings.Contains(key, "/metrics-server") {
			edit(c, key, func(o apiObject) { o.SetLabels(map[string]string{kube.AddonLabel: "metrics"}) })
		}
	}
	c.create("secrets/kube-system/kindlike-metrics-server", &corev1.Secret{Data: map[string][]byte{"key": []byte(owner)}})
}

func TestAResetKeepsAnAddonsPodsAndNotThoseOfAUsersOwnInstall(t *testing.T) {
	c := newCluster()
	installAddon(c, "ours")
	c.deploy("kube-system/traefik")
	expect(t, "the change", summary(c.reset(&Rewind{Target: c.saved()})), "-pods/kube-system/traefik-v1")
}

func TestACloneTakesNothingOfAnAddonThatCameAfterTheCreate(t *testing.T) {
	_, target, _ := cloned(t, func(c *cluster) { installAddon(c, "theirs") })
	for key := range target {
		if strings.Contains(key, "metrics-server") {
			t.Errorf("the clone has %s", key)
		}
	}
}
