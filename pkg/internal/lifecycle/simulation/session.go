package simulation

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/distro"
)

// Call is one request from a command to the world.
type Call struct {
	What string
	// Repeat counts the earlier calls with the same What.
	Repeat  int
	Changes bool
}

// Mode is how a call goes wrong.
type Mode string

// The modes.
const (
	// Fail refuses the call, and every later one like it.
	Fail Mode = "fail"
	// Cancel is Ctrl-C after the call has taken effect, and before its answer.
	Cancel Mode = "cancel"
	// Kill is as Cancel, but no later call reaches the world, so nothing is undone.
	Kill Mode = "kill"
)

// Fault is what goes wrong in a session. The zero value is nothing.
type Fault struct {
	Call Call
	Mode Mode
}

// errInjected is the cause of every failure that a Fault makes.
var errInjected = errors.New("injected fault")

// Session is one command's connection to a world.
type Session struct {
	// Calls are those that reached the world, in order.
	Calls []Call
	// LastRendered is what the distribution was last asked to render.
	LastRendered distro.Cluster
	Renders      int

	world     *World
	seed      uint64
	fault     Fault
	struck    bool
	interrupt context.CancelCauseFunc
	repeats   map[string]int
	// closed ends with the session, and not with its command.
	closed context.Context
	close  context.CancelFunc
}

// Connect begins a session, and returns the context for its command. The seed decides how concurrent calls interleave.
func (w *World) Connect(ctx context.Context, seed uint64, fault Fault) (*Session, context.Context) {
	s := &Session{world: w, seed: seed, fault: fault, repeats: map[string]int{}}
	s.closed, s.close = context.WithCancel(ctx)
	ctx, s.interrupt = context.WithCancelCause(s.closed)
	return s, ctx
}

// Close ends the session's context.
func (s *Session) Close() { s.close() }

func (s *Session) read(ctx context.Context, what string, do func() error) error {
	return s.call(ctx, Call{What: what}, do)
}

func (s *Session) change(ctx context.Context, what string, do func() error) error {
	return s.call(ctx, Call{What: what, Changes: true}, do)
}

func (s *Session) call(ctx context.Context, call Call, do func() error) error {
	w := s.world
	w.mu.Lock()
	call.Repeat = s.repeats[call.What]
	s.repeats[call.What]++
	w.mu.Unlock()
	if err := sleep(ctx, s.latency(call)); err != nil {
		return err
	}
	refused, err := s.arrive(call, do)
	if refused {
		// A slow refusal keeps retry loops short in real time.
		_ = sleep(ctx, time.Minute)
	}
	return err
}

func (s *Session) arrive(call Call, do func() error) (refused bool, err error) {
	w := s.world
	w.mu.Lock()
	defer w.mu.Unlock()
	strikes := s.fault.Mode != "" && !s.struck && call == s.fault.Call
	if s.struck && s.fault.Mode == Kill {
		return true, errInjected
	}
	s.struck = s.struck || strikes
	if s.struck && s.fault.Mode == Fail && call.What == s.fault.Call.What {
		return !strikes, fmt.Errorf("%s: %w", call.What, errInjected)
	}
	s.Calls = append(s.Calls, call)
	err = do()
	if call.Changes {
		w.reconcile()
	}
	if strikes {
		s.interrupt(errInjected)
		return false, errInjected
	}
	return false, err
}

// latency differs for each call, so that their order follows from the seed alone.
func (s *Session) latency(call Call) time.Duration {
	hash := fnv.New64a()
	_, _ = fmt.Fprint(hash, s.seed, call.Repeat, call.What)
	return time.Millisecond + time.Duration(hash.Sum64()%uint64(50*time.Millisecond))
}

func sleep(ctx context.Context, pause time.Duration) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	select {
	case <-time.After(pause):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
