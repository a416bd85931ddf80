package distro

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// Action is the work of a step on one member.
type Action func(context.Context, Member) error

// Step returns a step that works on the member. Its detail tells steps with one title apart, and may be empty.
func (m Member) Step(title, detail string, do Action, after ...*steps.Step) steps.Step {
	return steps.Step{
		Title: title, Detail: detail, Node: m.Name(), After: after,
		Do: func(ctx context.Context) error { return do(ctx, m) },
	}
}

// The titles of the steps that every distribution has.
const (
	// Configuring is also that of the lifecycle's own steps that write files to nodes.
	Configuring          = "Writing configuration"
	StartingControlPlane = "Starting the control plane"
	JoiningControlPlanes = "Joining control planes"
	JoiningWorkers       = "Joining workers"
)

// AllowSystemPods is an [Action] that lets privileged pods run in kube-system, whatever Pod Security's defaults.
func AllowSystemPods(ctx context.Context, via Member) error {
	return via.API.AllowPrivilegedPods(ctx, metav1.NamespaceSystem)
}
