package render

import (
	"fmt"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/input/patch"
)

// checkKubeletServing refuses settings with which a new cluster's kubelet would ignore the certificate that it gets
// for metrics-server. In a cluster that exists, the user may have an approver or certificates that do as well.
func (d defaults) checkKubeletServing(kubelet patch.Object) error {
	if !d.Bootstrapping || !d.Config.HasAddon(config.Metrics) {
		return nil
	}
	for _, field := range []string{"serverTLSBootstrap", "tlsCertFile"} {
		if value := kubelet[field]; value != nil && value != false && value != "" {
			return fmt.Errorf("%s: metrics gives each kubelet a serving certificate, and a patch sets %s; remove one of the two",
				d.Config.Locate("addons"), field)
		}
	}
	return nil
}
