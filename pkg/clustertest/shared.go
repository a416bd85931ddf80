package clustertest

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/kindlike/kindlike/pkg/cluster"
)

// Shared is one cluster that the tests of a package use in turn. It is created when the first test asks for it,
// and reset for each later one. Call [Shared.Run] in TestMain, and [Shared.Use] in each test.
type Shared struct {
	// With KeepOnFailure, the tests after one that failed get a new cluster.
	Options Options
	// KeepPods is as in [cluster.ResetOptions].
	KeepPods bool

	// turn is full while a test has the cluster. That test alone may touch the fields from dir on.
	turn chan struct{}
	mu   sync.Mutex
	// holder names the test that has the cluster.
	holder string

	dir string
	// name is empty while there is no cluster, and lastUser names the test that had the cluster last.
	name, lastUser string
	// createErr spares the later tests from waiting for the same failure.
	createErr error
	// backend is nil, but for this package's tests.
	backend backend
}

// Run runs the tests, deletes the cluster, and returns the status to exit with. Its argument is a [*testing.M].
func (s *Shared) Run(m interface{ Run() int }) int {
	dir, err := os.MkdirTemp("", "clustertest-")
	if err != nil {
		return reportFailure(err)
	}
	defer os.RemoveAll(dir)
	s.dir = dir
	s.turn = make(chan struct{}, 1)
	status := m.Run()
	if s.name == "" {
		return status
	}
	c := s.current()
	c.backend = cmp.Or[backend](c.backend, &cluster.Manager{})
	if err := c.delete(s.Options); err != nil {
		return cmp.Or(status, reportFailure(err))
	}
	return status
}

func reportFailure(err error) (status int) {
	fmt.Fprintln(os.Stderr, "clustertest:", err)
	return 1
}

// Use waits until no other test has the cluster, and returns it as it was created. The test has the cluster until
// it and its subtests have ended. If the test fails, the cluster's logs are saved.
//
// A parallel test must call Parallel before Use, or it would hold the cluster while it is paused.
func (s *Shared) Use(t testing.TB) *Cluster {
	t.Helper()
	if s.turn == nil {
		t.Fatal("nothing would delete the shared cluster; call os.Exit(shared.Run(m)) in TestMain")
	}
	if err := s.awaitTurn(t); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.endTurn)
	if s.createErr != nil {
		t.Fatalf("the shared cluster failed in %s: %v", s.lastUser, s.createErr)
	}
	isNew := s.name == ""
	if isNew {
		s.name = s.Options.newName()
	}
	c := s.current().reportingTo(t)
	var err error
	t.Cleanup(func() { s.afterTest(t, c, err != nil) })
	if isNew {
		err = c.create(t, s.Options)
		s.createErr = err
	} else {
		err = s.reset(t, c)
	}
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func (s *Shared) current() Cluster {
	return Cluster{Name: s.name, Kubeconfig: filepath.Join(s.dir, s.name+".kubeconfig"), backend: s.backend}
}

func (s *Shared) awaitTurn(t testing.TB) error {
	if holder := s.heldBy(); holder != "" && strings.HasPrefix(t.Name()+"/", holder+"/") {
		return fmt.Errorf("%s has the shared cluster already; use the one that it got, or call Use only in subtests", holder)
	}
	ctx, cancel := beforeDeadline(t)
	defer cancel()
	select {
	case s.turn <- struct{}{}:
		s.setHolder(t.Name())
		return nil
	case <-ctx.Done():
		return fmt.Errorf("%s still has the shared cluster, as when a test calls Use before Parallel: %w",
			s.heldBy(), context.Cause(ctx))
	}
}

func (s *Shared) endTurn() {
	s.setHolder("")
	<-s.turn
}

func (s *Shared) heldBy() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.holder
}

func (s *Shared) setHolder(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holder = name
}

func (s *Shared) reset(t testing.TB, c *Cluster) error {
	if err := c.reset(t, cluster.ResetOptions{KeepPods: s.KeepPods, Timeout: s.Options.Timeout}); err != nil {
		return fmt.Errorf("resetting cluster %q after %s: %w", c.Name, s.lastUser, err)
	}
	return c.loadKubeconfig()
}

// afterTest deletes a cluster that is broken. It also does so after a panic, which ends the process before Run can.
func (s *Shared) afterTest(t testing.TB, c *Cluster, broken bool) {
	s.lastUser = t.Name()
	switch {
	case c.afterTest(t, s.Options, withRandomEnding(c.Name+"-logs")):
		s.name = ""
	case broken || panicking():
		s.name = ""
		if err := c.delete(s.Options); err != nil {
			t.Error(err)
		}
	}
}
