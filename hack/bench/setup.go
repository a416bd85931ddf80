package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/internal/fence"
)

// name is that of the cluster, the network and the images that the benchmark makes.
const name = "klbench"

const ours, peer = "kindlike", "kind"

// bench is one run of the benchmark.
type bench struct {
	options
	chosenParts []string
	dir, image  string
	tools       []tool
	results     results
	undo        []func(context.Context) error
}

// tool is kindlike or kind. Both get the same commands.
type tool struct {
	name, binary, image string
	// haBinary, if set, takes the place of binary for several control planes.
	haBinary string
	// pause is the one pod image that every node image is sure to have.
	pause string
}

// output runs a binary, and returns what it printed.
func output(ctx context.Context, binary string, args ...string) (string, error) {
	var stderr strings.Builder
	command := exec.CommandContext(ctx, binary, args...)
	command.Stderr = &stderr
	printed, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w\n%s", binary, strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(printed)), nil
}

func do(ctx context.Context, binary string, args ...string) error {
	_, err := output(ctx, binary, args...)
	return err
}

// inImage runs a shell script in a node image.
func inImage(ctx context.Context, image, script string) (string, error) {
	return output(ctx, "docker", "run", "--rm", "--network=none", "--entrypoint=sh", image, "-ec", script)
}

func (b *bench) kubeconfig() string { return filepath.Join(b.dir, "kubeconfig") }

func (b *bench) setUp(ctx context.Context) (err error) {
	b.dir, err = os.MkdirTemp("", name)
	if err != nil {
		return err
	}
	b.onCleanUp(func(context.Context) error { return os.RemoveAll(b.dir) })
	if err := errors.Join(os.Setenv("KUBECONFIG", b.kubeconfig()),
		os.Setenv("KINDLIKE_DATA_DIR", filepath.Join(b.dir, "data")),
		os.Setenv("KIND_CLUSTER_NAME", name), os.Setenv("KIND_EXPERIMENTAL_DOCKER_NETWORK", name)); err != nil {
		return err
	}
	b.image, err = output(ctx, b.binary, "build", "node-image")
	if err != nil {
		return err
	}
	if err := b.makeNetwork(ctx); err != nil {
		return err
	}
	b.onCleanUp(func(ctx context.Context) error { return do(ctx, b.binary, "delete", "cluster") })
	if err := b.addTool(ctx, tool{name: ours, binary: b.binary, image: b.image}); err != nil {
		return err
	}
	if b.peerVersion != "none" {
		kind := tool{name: peer, image: cmp.Or(b.peerImage, b.image)}
		var errs [2]error
		kind.binary, errs[0] = b.installKind(ctx, b.peerVersion)
		kind.haBinary, errs[1] = b.installKind(ctx, cmp.Or(b.haPeerVersion, b.peerVersion))
		if err := errors.Join(errs[0], errs[1], b.addTool(ctx, kind)); err != nil {
			return err
		}
	}
	return b.prepareFloor(ctx)
}

func (b *bench) installKind(ctx context.Context, version string) (binary string, err error) {
	dir := filepath.Join(b.dir, version)
	return filepath.Join(dir, "kind"), do(ctx, "env", "GOBIN="+dir, "go", "install", "sigs.k8s.io/kind@"+version)
}

var pauseImage = regexp.MustCompile(`[\w./-]+/pause:[\w.]+`)

func (b *bench) addTool(ctx context.Context, t tool) error {
	settings, err := inImage(ctx, t.image, "cat /etc/containerd/config.toml")
	t.pause = pauseImage.FindString(settings)
	if err == nil && t.pause == "" {
		err = fmt.Errorf("the containerd config of %s names no pause image", t.image)
	}
	b.tools = append(b.tools, t)
	return err
}

// makeNetwork makes a fenced network with a named subnet, which the engine has shown to be free.
func (b *bench) makeNetwork(ctx context.Context) error {
	if err := do(ctx, "docker", "network", "create", name); err != nil {
		const remedy = "kindlike delete cluster --name " + name + "; docker network rm " + name
		return fmt.Errorf("%w\nIf a killed run left the network: %s", err, remedy)
	}
	subnet, err := output(ctx, "docker", "network", "inspect", "--format={{(index .IPAM.Config 0).Subnet}}", name)
	if err := errors.Join(err, do(ctx, "docker", "network", "rm", name)); err != nil {
		return err
	}
	id, err := output(ctx, "docker", "network", "create", "--subnet", subnet, name)
	if err != nil {
		return err
	}
	b.onCleanUp(func(ctx context.Context) error {
		return errors.Join(do(ctx, "docker", "network", "rm", name), fence.Set(id, false))
	})
	return fence.Set(id, true)
}

func (b *bench) onCleanUp(undo func(context.Context) error) { b.undo = append(b.undo, undo) }

func (b *bench) cleanUp() (err error) {
	for _, undo := range slices.Backward(b.undo) {
		err = errors.Join(err, undo(context.Background()))
	}
	return err
}
