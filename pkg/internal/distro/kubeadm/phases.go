package kubeadm

import (
	"context"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
)

// phases runs phases of "kubeadm init" that do not depend on each other.
func (in *installer) phases(names ...string) distro.Action {
	return in.eachPhase(names, runPhase)
}

// earlyPhases is phases for an API server that may not be ready. It has no roles yet, so admin.conf would be refused.
func (in *installer) earlyPhases(names ...string) distro.Action {
	return in.eachPhase(names, func(ctx context.Context, member distro.Member, command []string) error {
		// Before 1.29 there is no such file, and admin.conf needs no role.
		if member.Version.Minor >= 29 {
			command = append(command, "--kubeconfig", "/etc/kubernetes/super-admin.conf")
		}
		if err := node.Exec(ctx, member, command...); err == nil || ctx.Err() != nil {
			return err
		}
		// Only a server that is ready can show that the failure is the phase's own.
		if err := member.API.AwaitReady(ctx); err != nil {
			return err
		}
		return runPhase(ctx, member, command)
	})
}

func (in *installer) eachPhase(names []string, run func(context.Context, distro.Member, []string) error) distro.Action {
	return func(ctx context.Context, member distro.Member) error {
		return parallel.UntilError(ctx, in.phaseCommands(member, names), func(ctx context.Context, command []string) error {
			return run(ctx, member, command)
		})
	}
}

// phaseCommands leaves out the phases that a member skips.
func (in *installer) phaseCommands(member distro.Member, names []string) (commands [][]string) {
	for _, name := range names {
		if !in.of(member).Skips(name) {
			commands = append(commands, in.phaseCommand(name))
		}
	}
	return commands
}

func (in *installer) phaseCommand(name string) []string {
	flags := []string{"--config", in.configPath()}
	switch name {
	case "etcd/local":
		flags[1] = etcdConfigPath
	case "bootstrap-token":
		flags = append(flags, "--skip-token-print")
	}
	// A phase ends before its garbage matters, and collecting it is a third of its time.
	return slices.Concat([]string{"env", "GOGC=off", "kubeadm", "init", "phase"}, strings.Split(name, "/"), flags)
}
