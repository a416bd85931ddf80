package packages

import (
	"testing"

	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
)

func TestTheMetricsServerThatIsCompiledHasItsImagesVersion(t *testing.T) {
	if got, err := metricsServerModule.versionOf("sigs.k8s.io/metrics-server"); got != bundle.MetricsServerVersion {
		t.Errorf("got %q, %v", got, err)
	}
}
