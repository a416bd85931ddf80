package planner

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
)

func TestWhichClustersAreRecovered(t *testing.T) {
	for description, refusal := range map[string]string{
		"cp1 cp2:gone cp3:gone w1":      "",
		"cp1:stopped cp2:gone cp3:gone": "",
		"cp1:sick":                      "",
		"cp1 cp2:gone":                  "",
		"cp1 w1:gone":                   "has a quorum",
		"cp1 cp2 cp3:gone":              "has a quorum",
		"cp1 cp2:stopped cp3:gone":      "'kindlike start cluster --name kind'",
		"cp1:gone w1":                   "no control plane",
		"cp1:gone cp2:joining":          "no control plane",
	} {
		c := observed(description)
		// A member with no quorum fails its health check.
		for i := range c.Etcd {
			c.Etcd[i].Problem = errors.Join(c.Etcd[i].Problem, c.APIProblem)
		}
		if err := CheckRecovery(c); (err == nil) != (refusal == "") || !strings.Contains(fmt.Sprint(err), refusal) {
			t.Errorf("%s: got %v, want %q", description, err, refusal)
		}
	}
}

func TestOnlyAMemberThatCanBeReachedSurvives(t *testing.T) {
	c := observed("cp1 cp2:stopped cp3:gone cp4:leaving cp5 w1")
	c.Node("cp5").Problem = errors.New("no route to host")
	survivors, lost := Survivors(c)
	if !slices.Equal(survivors, c.Nodes[:2]) || !slices.Equal(lost, c.Nodes[2:5]) {
		t.Errorf("%q survive, and %q are lost", observe.Names(survivors), observe.Names(lost))
	}
}

func TestAnExternalEtcdIsNotRecovered(t *testing.T) {
	c := observed("cp1:sick")
	c.Record.ExternalEtcd = true
	if err := CheckRecovery(c); !strings.Contains(fmt.Sprint(err), "etcd's own tools") {
		t.Errorf("got %v", err)
	}
}

func TestARecoveryThatHasBegunIsFinishedDespiteAQuorum(t *testing.T) {
	c := observed("cp1 w1")
	c.Record.Recovery = &record.Recovery{Node: "cp1"}
	if err := CheckRecovery(c); err != nil {
		t.Error(err)
	}
	_, err := Plan(Goal{Config: configOf("cp1 w1")}, c)
	if !strings.Contains(fmt.Sprint(err), "finish it with 'kindlike recover cluster --name kind'") {
		t.Errorf("got %v", err)
	}
}
