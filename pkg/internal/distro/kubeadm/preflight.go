package kubeadm

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

var (
	preflightError = regexp.MustCompile(`\[ERROR [^\]]+\]: .*`)
	cgroupV1Error  = regexp.MustCompile(`^\[ERROR SystemVerification\]: .*cgroups? v1 support`)
)

func preflight(ctx context.Context, member distro.Member, command []string) error {
	return allowingCgroupV1(command, func(command []string) error { return runPhase(ctx, member, command) })
}

// allowingCgroupV1 runs a command that begins with kubeadm's preflight checks. From 1.35 those fail on cgroup v1, which
// our kubelets are set to accept. The check also covers the kernel and the controllers, so it is ignored only once
// kubeadm has found nothing else. kubeadm adds the flag to the config's own ignorePreflightErrors.
func allowingCgroupV1(command []string, run func([]string) error) error {
	err := run(command)
	failed, ok := errors.AsType[*node.CommandError](err)
	if !ok {
		return err
	}
	found := preflightError.FindAllString(failed.Output.String(), -1)
	if !slices.ContainsFunc(found, cgroupV1Error.MatchString) {
		return err
	}
	if len(slices.DeleteFunc(found, cgroupV1Error.MatchString)) > 0 {
		return fmt.Errorf("%w\nMend the other errors; kindlike allows cgroup v1", err)
	}
	return run(append(slices.Clip(command), "--ignore-preflight-errors=SystemVerification"))
}
