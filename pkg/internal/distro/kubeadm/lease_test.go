package kubeadm

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

type silentNode struct{ node.Absent }

func (silentNode) Run(context.Context, node.Command) error { return errors.New("no answer in 7.5s") }

func TestALeaderThatCannotBeAskedIsNamed(t *testing.T) {
	_, err := new(Driver).HoldsLease(t.Context(), silentNode{"cp2"}, kube.Leader{Component: "kube-scheduler"})
	if want := "cannot tell whether kube-scheduler runs on cp2: no answer in 7.5s"; fmt.Sprint(err) != want {
		t.Errorf("got %v", err)
	}
}
