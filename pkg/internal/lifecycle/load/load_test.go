package load

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

func TestTargets(t *testing.T) {
	machines := []provider.Machine{
		{Node: node.Absent("up"), Running: true},
		{Node: node.Absent("stopped")},
		{Node: node.Absent("away"), Problem: errors.New("no route")},
	}
	containers := node.Capabilities{PowersOff: true}
	for want, l := range map[string]Load{
		"[up] <nil>":                  {Machines: machines, Nodes: []string{"up"}, Capabilities: containers},
		"[up stopped] <nil>":          {Machines: machines[:2]},
		"node stopped is not running": {Machines: machines[:2], Capabilities: containers},
		"no route":                    {Machines: machines},
		`did you mean "stopped"?`:     {Machines: machines, Nodes: []string{"stoped"}},
		"has no nodes":                {},
	} {
		if got := fmt.Sprintln(l.targets()); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

// machine answers the probe, and keeps the archive that it is sent.
type machine struct {
	node.Absent
	answer   string
	received strings.Builder
}

func (m *machine) Run(_ context.Context, command node.Command) (err error) {
	if command.Stdin != nil {
		_, err = io.Copy(&m.received, command.Stdin)
	} else {
		_, err = io.WriteString(command.Stdout, m.answer)
	}
	return err
}

func TestOnlyNodesThatLackTheAgentGetIt(t *testing.T) {
	for name, test := range map[string]struct {
		second, want string
		getsAgent    bool
	}{
		"both have it":        {second: "aarch64\nagent\n", want: "arm64 <nil>"},
		"one lacks it":        {second: "aarch64\n", want: "arm64 <nil>", getsAgent: true},
		"mixed architectures": {second: "x86_64\n", want: "a is arm64, and b is amd64; load into one"},
	} {
		a, b := &machine{Absent: "a", answer: "aarch64\nagent\n"}, &machine{Absent: "b", answer: test.second}
		got := fmt.Sprintln(prepare(t.Context(), []node.Node{a, b}, func(arch string) ([]byte, error) {
			if !test.getsAgent {
				t.Errorf("%s: the agent was compiled for nothing", name)
			}
			return []byte("the agent for " + arch), nil
		}))
		gotAgent := strings.Contains(b.received.String(), "the agent for arm64")
		if !strings.Contains(got, test.want) || a.received.Len() > 0 || gotAgent != test.getsAgent {
			t.Errorf("%s: got %q; b got the agent: %v", name, got, gotAgent)
		}
	}
}

func TestANodeOfAnotherArchitectureIsToldThatItGetsNoImages(t *testing.T) {
	for answer, want := range map[string]bool{"x86_64\n": true, "aarch64\nagent\n": false} {
		var notes string
		l := Load{
			Machines: []provider.Machine{{Node: &machine{Absent: "new", answer: answer}}},
			Report:   func(e progress.Event) { notes += e.Text },
		}
		got, err := l.hasArchitectureOf(t.Context(), &machine{Absent: "old", answer: "x86_64\nagent\n"})
		if err != nil || got != want || strings.Contains(notes, "new is aarch64") == want {
			t.Errorf("%q: got %t, %v, and the notes %q", answer, got, err, notes)
		}
	}
}
