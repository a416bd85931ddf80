package container

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/kindlike/kindlike/pkg/internal/provider"
)

func TestTheLockNamesItsHolderUntilItIsReleased(t *testing.T) {
	g := NewWithT(t)
	m := newMockEngine(t)
	lost := func(err error) { t.Error(err) }
	release, err := m.cluster.TryLock(t.Context(), "first", lost)
	must(t, err)
	g.Expect(m.cluster.TryLock(t.Context(), "second", lost)).Error().To(MatchError(&provider.LockedError{Holder: "first"}))
	release()
	g.Expect(m.names()).To(BeEmpty())
}
