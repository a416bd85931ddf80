package distro

import (
	"strconv"
	"time"
)

// TimeoutScale is how many times more slowly than usual the cluster's own clocks run. Whoever allows a long
// timeout has a machine that would miss the usual deadlines, and that frequent checks would choke.
type TimeoutScale int

// TimeoutScaleFor is 1 up to a quarter of an hour, and then one more for every five minutes, up to 10.
func TimeoutScaleFor(timeout time.Duration) TimeoutScale {
	return TimeoutScale(min(max((timeout-10*time.Minute)/(5*time.Minute), 1), 10))
}

// Seconds stretches a time that suits a usual machine.
func (s TimeoutScale) Seconds(usual int) int { return usual * int(s) }

// Duration is Seconds as a flag's or a config's value.
func (s TimeoutScale) Duration(usual int) string { return strconv.Itoa(s.Seconds(usual)) + "s" }

// TimeoutScale is the one that the cluster was made with, so that all control planes agree.
func (c Cluster) TimeoutScale() TimeoutScale { return TimeoutScaleFor(c.CreateTimeout) }

// LeaderElection has flags' names and values in turn. Election stays on, so that a second control plane is
// always safe. The long lease keeps a leader on a starved machine, and the short retry finds one quickly.
// Hosts keep the defaults, with which a failed control plane is replaced three times as fast.
func (c Cluster) LeaderElection() []string {
	if c.Config.NoTuning || !c.SharedKernel {
		return nil
	}
	scale := c.TimeoutScale()
	return []string{
		"leader-elect-lease-duration", scale.Duration(45),
		"leader-elect-renew-deadline", scale.Duration(40),
		"leader-elect-retry-period", scale.Duration(1),
	}
}
