package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/kube/etcd"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
)

const recording = "Recording the change"

// generationGap is skipped while a node's record is unknown. A commit that failed may have left it a later one.
const generationGap = 1000

// recordStore keeps the cluster's record on its nodes.
type recordStore struct {
	// Record is the newest that was read or written.
	record.Record
	observed *observe.Cluster

	log          *slog.Logger
	writeTimeout time.Duration
	// committed is called after each commit.
	committed func(context.Context) error
}

func (s *recordStore) load(observed *observe.Cluster) {
	s.Record = observed.Record
	s.observed = observed
}

// commit makes next the cluster's record. Any node could be the last one left, so all get it.
// A quorum of control planes must, since every later change reads one of those.
func (s *recordStore) commit(ctx context.Context, next record.Record) error {
	next.Generation = s.Generation + 1
	if s.observed.RecordsUnread {
		next.Generation += generationGap
	}
	s.Record = next
	keepers := s.observed.Select(func(n *observe.Node) bool { return n.Running && next.Find(n.Name()) != nil })
	problems := parallel.Map(keepers, func(n *observe.Node) error { return s.write(ctx, n) })
	var running, written int
	for i, n := range keepers {
		if !n.ControlPlane() || !s.isMember(n) {
			continue
		}
		running++
		if problems[i] == nil {
			written++
		}
	}
	if written == 0 || written < min(running, etcd.Quorum(len(s.apiBackends()))) {
		return errors.Join(errors.New("too few control planes have taken the cluster's record"), errors.Join(problems...))
	}
	return s.committed(ctx)
}

func (s *recordStore) write(ctx context.Context, n *observe.Node) error {
	ctx, cancel := context.WithTimeout(ctx, s.writeTimeout)
	defer cancel()
	if err := record.Write(ctx, n, s.Record); err != nil {
		s.log.Info("could not write the record: "+err.Error(), "node", n.Name())
		return fmt.Errorf("on %s: %w", n.Name(), node.WithoutCommand(err))
	}
	return nil
}

// setPhase returns a step's work: a commit that puts nodes in a phase.
func (s *recordStore) setPhase(phase record.Phase, names []string) func(context.Context) error {
	return func(ctx context.Context) error { return s.commit(ctx, s.InPhase(phase, names...)) }
}

func (s *recordStore) outrankedBy(other record.Record) bool {
	return other.Generation > 0 && (other.ID != s.ID || other.Generation > s.Generation)
}

func (s *recordStore) isMember(n *observe.Node) bool {
	listed := s.Find(n.Name())
	return listed != nil && listed.Phase == record.Member
}

// apiBackends are the control planes that the API's clients are sent to.
func (s *recordStore) apiBackends() (controlPlanes []node.Addresses) {
	for _, n := range s.Nodes {
		if n.Config.Role == config.ControlPlane && n.Phase == record.Member {
			controlPlanes = append(controlPlanes, n.Addresses)
		}
	}
	return controlPlanes
}
