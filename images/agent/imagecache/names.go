//go:build linux

package imagecache

import (
	"errors"
	"log"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/kindlike/kindlike/images/agent/system"
)

// name is how a source resolved a tag or a digest, and for whom. A repository's names share a file.
type name struct {
	Reference string `json:"reference"`
	Login     login  `json:"login,omitempty"`
	// Anchors are the private CAs without which the answer would not have been believed.
	Anchors []string  `json:"anchors,omitempty"`
	Digest  string    `json:"digest"`
	Seen    time.Time `json:"seen"`
}

func (s *store) namesPath(from source, repository string) string {
	return filepath.Join(s.dir, namesDir, fingerprint([]byte(from.String()+" "+repository)))
}

// readNames leaves out those whose manifest has been evicted. The lock must be held.
func (s *store) readNames(path string) (names []name) {
	if readJSON(path, &names) != nil {
		return nil
	}
	return slices.DeleteFunc(names, func(n name) bool { return !system.Exists(s.path(contentDir, n.Digest)) })
}

// editNames removes the names that match, and adds others.
func (s *store) editNames(path string, remove func(name) bool, add ...name) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	names := append(slices.DeleteFunc(s.readNames(path), remove), add...)
	if len(names) == 0 {
		return os.RemoveAll(path)
	}
	if err := system.WriteJSON(path, names); err != nil {
		// On a full disk, no answer is better than one that was withdrawn.
		return errors.Join(err, os.RemoveAll(path))
	}
	return nil
}

// supersedes reports whether the upstream's present answer takes the place of an earlier one.
func (u *upstream) supersedes(n name) bool {
	return n.Reference == u.reference && n.Login == u.login && slices.Equal(n.Anchors, u.anchors)
}

func (s *store) remember(u *upstream, resolved name) error {
	return s.editNames(s.namesPath(u.source, u.repository), u.supersedes, resolved)
}

func (s *store) forget(u *upstream, matches func(name) bool) {
	if err := s.editNames(s.namesPath(u.source, u.repository), matches); err != nil {
		log.Print(err)
	}
}

// recall returns the latest digest that the sources gave, of those that the pull could have got itself.
// private reports whether other credentials would get one.
func (s *store) recall(p pull, sources []source) (digest string, private bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var latest name
	for _, from := range sources {
		for _, n := range s.readNames(s.namesPath(from, p.repository)) {
			switch {
			case n.Reference != p.reference && n.Digest != p.reference, !p.trust.hasAll(n.Anchors):
			case n.Login != anonymous && n.Login != p.login:
				private = true
			case !n.Seen.Before(latest.Seen):
				latest = n
			}
		}
	}
	return latest.Digest, private
}

// sweepNames removes the files of repositories that have nothing left.
func (s *store) sweepNames() (err error) {
	dir := filepath.Join(s.dir, namesDir)
	for _, file := range system.Entries(dir) {
		err = errors.Join(err, s.editNames(filepath.Join(dir, file), func(name) bool { return false }))
	}
	return err
}
