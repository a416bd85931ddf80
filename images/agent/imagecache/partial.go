//go:build linux

package imagecache

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"hash"
	"os"
	"path/filepath"
	"time"

	"github.com/kindlike/kindlike/images/agent/system"
)

// partial is content on its way into the store.
type partial struct {
	store          *store
	file           *os.File
	hash           hash.Hash
	size, reserved int64
}

// begin takes -1 for a size that is not known. The caller must close the result.
func (s *store) begin(size int64) (*partial, error) {
	file, err := os.CreateTemp(filepath.Join(s.dir, partialDir), "")
	if err != nil {
		return nil, err
	}
	p := &partial{store: s, file: file, hash: sha256.New()}
	if err := p.growTo(size); err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

func (p *partial) growTo(size int64) error {
	if size <= p.reserved {
		return nil
	}
	if err := p.store.reserve(size - p.reserved); err != nil {
		return err
	}
	p.reserved = size
	return nil
}

func (p *partial) Write(data []byte) (int, error) {
	if err := p.growTo(p.size + int64(len(data))); err != nil {
		return 0, err
	}
	n, err := p.file.Write(data)
	p.hash.Write(data[:n])
	p.size += int64(n)
	return n, err
}

func (p *partial) digest() string { return fmt.Sprintf("sha256:%x", p.hash.Sum(nil)) }

// commit stores what the upstream has sent, unless that is not what the pull asked for.
func (p *partial) commit(u *upstream, mediaType string) error {
	s, digest := p.store, p.digest()
	if digestPattern.MatchString(u.reference) && digest != u.reference {
		return declined("%s sent %s in place of %s", u.source, digest, u.reference)
	}
	// containerd does not turn to the registry when a mirror's content is damaged, as it could be after a crash.
	if err := p.file.Sync(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	g, path := s.grantsOf(digest), s.path(contentDir, digest)
	if !system.Exists(path) {
		// A link leaves the partial file in place for those who are about to follow it.
		if err := os.Link(p.file.Name(), path); err != nil {
			return err
		}
		s.usage.Size += p.size
	}
	s.reserved -= p.reserved
	p.reserved = 0
	s.usage.LastUsed = time.Now()
	s.saveUsage()
	g.MediaType = cmp.Or(g.MediaType, mediaType)
	return cmp.Or(os.Chtimes(path, s.usage.LastUsed, s.usage.LastUsed), s.addGrant(digest, g, u))
}

func (p *partial) close() {
	_ = p.file.Close()
	_ = os.Remove(p.file.Name()) // The next start removes one that stays.
	p.store.mu.Lock()
	defer p.store.mu.Unlock()
	p.store.reserved -= p.reserved
}
