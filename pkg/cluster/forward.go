package cluster

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// Forward is a port on 127.0.0.1 of the engine's host that leads into a cluster.
// It stops, starts and goes with the cluster.
type Forward struct {
	HostPort int32           `json:"hostPort"`
	Protocol config.Protocol `json:"protocol"`
	// Namespace, Service and Workload are empty if Port is one of the nodes'.
	Namespace string `json:"namespace"`
	Service   string `json:"service"`
	// Workload is like "deployment/web" or "pod/db-0".
	Workload string `json:"workload,omitempty"`
	Port     int32  `json:"port"`
	// State is "running", or another word of the engine's.
	State string `json:"state"`
}

// ForwardOptions say what to forward. Service, Workload or Port must be set.
type ForwardOptions struct {
	// HostPort defaults to a free one.
	HostPort int32
	// Protocol is TCP, the default, or UDP.
	Protocol config.Protocol
	// Namespace defaults to "default".
	Namespace, Service string
	// Workload takes the place of Service. It is a pod, a Deployment, a StatefulSet, a DaemonSet or a ReplicaSet,
	// as kubectl names it: "deploy/web" or "pod/db-0". The forward follows its pods.
	Workload string
	// Port is the number or the name of one of the target's ports, and may be empty if it has only one.
	// With no Service and no Workload, it is the number of a node port.
	Port string
	// Timeout defaults to [DefaultTimeout].
	Timeout time.Duration
}

// AddForward opens a port, and returns once it serves. Adding a forward that exists is no error.
func (m *Manager) AddForward(ctx context.Context, name string, options ForwardOptions) (Forward, error) {
	forward, err := options.parse()
	if err != nil {
		return Forward{}, err
	}
	c := call{command: "forward add", name: name, timeout: options.Timeout}
	err = m.with(ctx, c, func(cluster *lifecycle.Cluster) (err error) {
		forward, err = cluster.AddForward(ctx, forward, options.Port)
		return err
	})
	if err != nil {
		return Forward{}, err
	}
	return describeForward(forward, "running"), nil
}

func (o ForwardOptions) parse() (f provider.Forward, err error) {
	f = provider.Forward{HostPort: o.HostPort, Protocol: cmp.Or(o.Protocol, config.TCP)}
	nodePort, _ := strconv.ParseUint(o.Port, 10, 32) // Anything else is 0.
	switch {
	case f.Protocol != config.TCP && f.Protocol != config.UDP:
		return f, fmt.Errorf("%s cannot be forwarded; choose TCP or UDP", f.Protocol)
	case f.HostPort < 0 || f.HostPort > 65535:
		return f, fmt.Errorf("%d is not a port; write 1 to 65535, or 0 for a free one", f.HostPort)
	case o.Service != "" && o.Workload != "":
		return f, fmt.Errorf("a forward has one target; leave out the Service %q, or %q", o.Service, o.Workload)
	case o.Workload != "":
		f.Workload, err = parseWorkload(cmp.Or(o.Namespace, metav1.NamespaceDefault), o.Workload)
	case o.Service != "":
		f.Service = cmp.Or(o.Namespace, metav1.NamespaceDefault) + "/" + o.Service
	case nodePort < 1 || nodePort > 65535:
		return f, fmt.Errorf("%q is not a node port; write 1 to 65535, or name a Service", o.Port)
	case o.Namespace != "":
		return f, fmt.Errorf("a node port has no namespace; leave out %q, or name a Service", o.Namespace)
	default:
		f.Port = int32(nodePort)
	}
	return f, err
}

// workloadKinds has the kinds by their short names.
var workloadKinds = map[string]string{
	"po": kube.PodKind, "deploy": "deployment", "sts": "statefulset", "ds": "daemonset", "rs": "replicaset",
}

func parseWorkload(namespace, text string) (provider.Workload, error) {
	given, name, _ := strings.Cut(text, "/")
	given = strings.TrimSuffix(strings.ToLower(given), ".apps")
	// Both become part of a URL.
	if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0 {
		return provider.Workload{}, fmt.Errorf("%q in the namespace %q is no name of Kubernetes; "+
			"write it like deploy/web, with lower-case letters, digits, '-' and '.'", text, namespace)
	}
	for short, kind := range workloadKinds {
		if given == short || given == kind || given == kind+"s" {
			return provider.Workload{Namespace: namespace, Kind: kind, Name: name}, nil
		}
	}
	return provider.Workload{},
		fmt.Errorf("%q cannot be forwarded to; choose a kind among svc, pod, deploy, sts, ds and rs", text)
}

// Forwards lists a cluster's, in the order of their host ports.
func (m *Manager) Forwards(ctx context.Context, name string) (forwards []Forward, err error) {
	err = m.with(ctx, call{name: name}, func(cluster *lifecycle.Cluster) error {
		all, err := cluster.Forwards(ctx)
		for _, f := range all {
			forwards = append(forwards, describeForward(f.Forward, f.State))
		}
		return err
	})
	return forwards, err
}

// RemoveForward closes a port. An empty protocol is TCP. The error for one that is not forwarded wraps [ErrNotFound].
func (m *Manager) RemoveForward(ctx context.Context, name string, hostPort int32, protocol config.Protocol) error {
	return m.with(ctx, call{name: name}, func(cluster *lifecycle.Cluster) error {
		return cluster.RemoveForward(ctx, hostPort, cmp.Or(protocol, config.TCP))
	})
}

func describeForward(f provider.Forward, state string) Forward {
	namespace, service, _ := strings.Cut(f.Service, "/")
	described := Forward{
		HostPort: f.HostPort, Protocol: f.Protocol, Namespace: namespace, Service: service, Port: f.Port, State: state,
	}
	if w := f.Workload; w != (provider.Workload{}) {
		described.Namespace, described.Workload = w.Namespace, w.Kind+"/"+w.Name
	}
	return described
}
