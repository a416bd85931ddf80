// Package cri asks a node's container runtime what is running, which the API server learns only later.
package cri

import (
	"context"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

// State selects containers.
type State string

// The states that are asked for.
const (
	Running State = "running"
	Exited  State = "exited"
)

// Container is one attempt at running a pod's container. The kubelet soon removes all but the last two.
type Container struct {
	ID       string
	Metadata struct {
		Name string
		// Attempt counts the runs before this one.
		Attempt int
	}
	Labels struct {
		PodUID string `json:"io.kubernetes.pod.uid"`
	}
	State string
	// CreatedAt is in nanoseconds, by the node's clock.
	CreatedAt int64 `json:",string"`
}

// Exited reports whether the container has ended.
func (c Container) Exited() bool { return c.State == "CONTAINER_EXITED" }

// Created is CreatedAt as a time.
func (c Container) Created() time.Time { return time.Unix(0, c.CreatedAt) }

// List returns a node's containers in one state, the newest first.
func List(ctx context.Context, n node.Node, state State) ([]Container, error) {
	var list struct{ Containers []Container }
	err := crictl(ctx, n, &list, "ps", "--state", string(state), "--output=json")
	return list.Containers, err
}
