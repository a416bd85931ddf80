package cmd

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/kindlike/kindlike/pkg/cluster"
)

func (a *app) printPlan(name string, plan *cluster.Plan) error {
	var text strings.Builder
	if len(plan.Steps) == 0 {
		return a.println(fmt.Sprintf("Cluster %q is as the config says.", name))
	}
	text.WriteString(describeSettings("Settings that would change", "restarts", plan.Settings))
	if u := plan.Upgrade; len(u.Nodes) > 0 {
		fmt.Fprintf(&text, "Kubernetes would be upgraded to %s on %s.\n", u.KubernetesVersion, strings.Join(u.Nodes, ", "))
	}
	if len(plan.Nodes) > 0 {
		fmt.Fprintf(&text, "Cluster %q would get these nodes:\n", name)
	}
	for _, n := range plan.Nodes {
		line := fmt.Sprintf("  %s: %s, Kubernetes %s", n.Name, n.Role, n.KubernetesVersion)
		if n.Image != "" {
			line += ", " + n.Image
		}
		text.WriteString(line + "\n" + describeHost(n.Host))
	}
	text.WriteString(describeVolumes(plan.Volumes) + describeSteps(plan.Steps))
	if a.verbosity >= 2 && len(plan.Nodes) > 0 {
		for _, n := range plan.Nodes {
			fmt.Fprintf(&text, "\n# Kubernetes config of %s, with example addresses\n%s", n.Name, n.DistroConfig)
		}
		fmt.Fprintf(&text, "\n# containerd config\n%s", plan.Nodes[0].ContainerdConfig)
	}
	_, err := io.WriteString(a.stdout, text.String())
	return err
}

func describeSteps(steps []cluster.PlannedStep) string {
	var lines []string
	for i, step := range steps {
		line := strings.TrimSuffix(step.Title+": "+strings.Join(step.Nodes, ", "), ": ")
		lines = append(lines, fmt.Sprintf("%d. %s", i+1, line))
	}
	return section("Steps", lines)
}

func describeSettings(heading, restarts string, changes []cluster.SettingChange) string {
	var lines []string
	for _, change := range changes {
		line := fmt.Sprintf("%s: %s -> %s", change.Name, cmp.Or(change.From, "unset"), cmp.Or(change.To, "unset"))
		if nodes := strings.Join(change.Nodes, ", "); change.Restarts != "" {
			line += fmt.Sprintf(" (%s %s on %s)", restarts, change.Restarts, nodes)
		} else if nodes != "" {
			line += " (on " + nodes + ")"
		}
		lines = append(lines, line)
	}
	return section(heading, lines)
}

func describeHost(host *cluster.PlannedHost) string {
	if host == nil {
		return ""
	}
	var text strings.Builder
	if host.Packages != "" {
		fmt.Fprintf(&text, "    Packages: %s\n", host.Packages)
	}
	fmt.Fprintf(&text, "    Units: %s\n    Ports: %s\n", strings.Join(host.Units, ", "), strings.Join(host.Ports, ", "))
	const item = "\n      "
	fmt.Fprintf(&text, "    Files:%s\n", item+strings.Join(host.Files, item))
	fmt.Fprintf(&text, "    Firewall chains:%s\n", item+strings.Join(host.Rules, item))
	return text.String()
}

func describeVolumes(volumes []cluster.PlannedVolume) string {
	var text strings.Builder
	if len(volumes) > 0 {
		text.WriteString("Volumes:\n")
	}
	for _, v := range volumes {
		if v.To == "" {
			fmt.Fprintf(&text, "  %s on %s would be discarded\n", v.Name, v.From)
		} else {
			fmt.Fprintf(&text, "  %s would move from %s to %s\n", v.Name, v.From, v.To)
		}
	}
	return text.String()
}
