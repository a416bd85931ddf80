//go:build linux

package imagecache

import (
	"slices"

	"github.com/kindlike/kindlike/images/agent/system"
)

// maxGrants bounds the logins of registries whose passwords last only hours.
const maxGrants = 100

// grants say who may have a piece of content. They are evicted with it.
type grants struct {
	MediaType string `json:"mediaType,omitempty"`
	// Sources have sent all of it. Another registry's word counts for nothing, since any can claim to have a digest.
	Sources []string `json:"sources"`
	Logins  []login  `json:"logins"`
}

func (g grants) allow(who login) bool {
	return slices.Contains(g.Logins, anonymous) || slices.Contains(g.Logins, who)
}

func (g grants) cameFrom(s source) bool { return slices.Contains(g.Sources, s.String()) }

// grantsOf takes a file that is missing or damaged for no grants, so the content is downloaded again.
func (s *store) grantsOf(digest string) (g grants) {
	if readJSON(s.path(grantsDir, digest), &g) != nil || !system.Exists(s.path(contentDir, digest)) {
		return grants{}
	}
	return g
}

// grant is for a pull that the content's own source has confirmed.
func (s *store) grant(digest string, u *upstream) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.grantsOf(digest)
	if !g.cameFrom(u.source) {
		return nil // It has been evicted meanwhile.
	}
	return s.addGrant(digest, g, u)
}

// addGrant needs the lock.
func (s *store) addGrant(digest string, g grants, u *upstream) error {
	g.Sources = withLatest(g.Sources, u.source.String())
	if !g.allow(u.login) {
		g.Logins = withLatest(g.Logins, u.login)
	}
	return system.WriteJSON(s.path(grantsDir, digest), g)
}

func withLatest[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list[max(len(list)+1-maxGrants, 0):], item)
}
