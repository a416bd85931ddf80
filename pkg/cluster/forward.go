package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/provider/container"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// Forward is a port on 127.0.0.1 of the engine's host that leads into a cluster. It stops, starts and goes with the cluster.
type Forward struct {
	HostPort int32           `json:"hostPort"`
	Protocol config.Protocol `json:"protocol"`
	// Namespace and Service are empty if Port is one of the nodes'.
	Namespace string `json:"namespace"`
	Service   string `json:"service"`
	Port      int32  `json:"port"`
	// State is "running", or another word of the engine's.
	State string `json:"state"`
}

// ForwardOptions say what to forward. Service or Port must be set.
type ForwardOptions struct {
	// HostPort defaults to a free one.
	HostPort int32
	// Protocol is TCP, the default, or UDP.
	Protocol config.Protocol
	// Namespace defaults to "default".
	Namespace, Service string
	// Port is the number or the name of one of the Service's ports, and may be empty if it has only one.
	// With no Service, it is the number of a node port.
	Port string
	// Timeout defaults to [DefaultTimeout].
	Timeout time.Duration
}

// AddForward opens a port, and returns once it serves. Adding a forward that exists is no error.
func (m *Manager) AddForward(ctx context.Context, name string, options ForwardOptions) (added Forward, err error) {
	wanted := container.Forward{HostPort: options.HostPort, Protocol: cmp.Or(options.Protocol, config.TCP)}
	nodePort, _ := strconv.ParseUint(options.Port, 10, 32) // Anything else is 0.
	switch {
	case wanted.Protocol != config.TCP && wanted.Protocol != config.UDP:
		return added, fmt.Errorf("%s cannot be forwarded; choose TCP or UDP", wanted.Protocol)
	case wanted.HostPort < 0 || wanted.HostPort > 65535:
		return added, fmt.Errorf("%d is not a port; write 1 to 65535, or 0 for a free one", wanted.HostPort)
	case options.Service == "" && (nodePort < 1 || nodePort > 65535):
		return added, fmt.Errorf("%q is not a node port; write 1 to 65535, or name a Service", options.Port)
	case options.Service == "" && options.Namespace != "":
		return added, fmt.Errorf("a node port has no namespace; leave out %q, or name a Service", options.Namespace)
	}
	err = m.withForwards(ctx, "forward add", name, options.Timeout, func(j job, existing []container.Forwarder) error {
		return j.Furnish(ctx, func(plan *steps.Plan, in lifecycle.Premises) {
			plan.Add(steps.Step{Title: "Opening the port", Do: func(ctx context.Context) (err error) {
				if wanted.Port = int32(nodePort); options.Service != "" {
					namespace := cmp.Or(options.Namespace, metav1.NamespaceDefault)
					wanted.Service = namespace + "/" + options.Service
					if wanted.Port, err = servicePort(ctx, in.API, namespace, options.Service, options.Port, wanted.Protocol); err != nil {
						return err
					}
				}
				wanted, err = openForward(ctx, j, in.API, wanted, existing)
				return err
			}})
		})
	})
	if err != nil {
		return added, err
	}
	return describeForward(wanted, "running"), nil
}

func openForward(ctx context.Context, j job, api *kube.Client, wanted container.Forward, existing []container.Forwarder) (container.Forward, error) {
	if i := indexOfForward(existing, wanted.HostPort, wanted.Protocol); i >= 0 {
		old := existing[i]
		if old.Forward != wanted {
			return wanted, fmt.Errorf("the port %d is forwarded elsewhere already; run 'kindlike forward remove %[1]d/%s' first", old.HostPort, strings.ToLower(string(old.Protocol)))
		}
		if old.Running() {
			return wanted, nil
		}
		// One that a killed run left may lack its files.
		if err := old.Destroy(ctx); err != nil {
			return wanted, err
		}
	}
	login, err := helperLogin(ctx, api)
	if err != nil {
		return wanted, err
	}
	return j.containers.AddForward(ctx, wanted, login)
}

// servicePort returns the number of the port that the user means.
func servicePort(ctx context.Context, api *kube.Client, namespace, name, meant string, protocol config.Protocol) (int32, error) {
	service, err := api.Services(namespace).Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return 0, fmt.Errorf("there is no Service %q in the namespace %q; create it first, or give its --namespace", name, namespace)
	case err != nil:
		return 0, err
	case service.Spec.ClusterIP == "" || service.Spec.ClusterIP == corev1.ClusterIPNone:
		return 0, fmt.Errorf("the Service %s has no cluster address; forward one that has, or use 'kubectl port-forward'", name)
	}
	var (
		matching []int32
		listed   []string
	)
	for _, port := range service.Spec.Ports {
		listed = append(listed, fmt.Sprintf("%d/%s", port.Port, strings.ToLower(string(port.Protocol))))
		if string(port.Protocol) == string(protocol) && slices.Contains([]string{"", port.Name, fmt.Sprint(port.Port)}, meant) {
			matching = append(matching, port.Port)
		}
	}
	if len(matching) != 1 {
		return 0, fmt.Errorf("the Service %s has the ports %s; name one as svc/%[1]s:PORT, and for UDP, write the host's port as PORT/udp", name, strings.Join(listed, ", "))
	}
	return matching[0], nil
}

// Forwards lists a cluster's, in the order of their host ports.
func (m *Manager) Forwards(ctx context.Context, name string) (forwards []Forward, err error) {
	err = m.withForwards(ctx, "forward list", name, 0, func(_ job, existing []container.Forwarder) error {
		for _, f := range existing {
			forwards = append(forwards, describeForward(f.Forward, f.State))
		}
		return nil
	})
	return forwards, err
}

// RemoveForward closes a port. An empty protocol is TCP. The error for one that is not forwarded wraps [ErrNotFound].
func (m *Manager) RemoveForward(ctx context.Context, name string, hostPort int32, protocol config.Protocol) error {
	protocol = cmp.Or(protocol, config.TCP)
	return m.withForwards(ctx, "forward remove", name, 0, func(j job, existing []container.Forwarder) error {
		i := indexOfForward(existing, hostPort, protocol)
		if i < 0 {
			return fmt.Errorf("forward %d/%s %w in cluster %q; 'kindlike forward list --name %[4]s' lists them", hostPort, strings.ToLower(string(protocol)), ErrNotFound, j.Cluster)
		}
		return existing[i].Destroy(ctx)
	})
}

func (m *Manager) withForwards(ctx context.Context, command, name string, timeout time.Duration, work func(job, []container.Forwarder) error) error {
	return m.operate(ctx, command, name, timeout, func(j job) error {
		if j.hosts != nil {
			return fmt.Errorf("cluster %q is on hosts, which have no forwards; use the hosts' node ports, or 'kubectl port-forward'", j.Cluster)
		}
		if _, err := open(ctx, j.containers.Provider, name); err != nil {
			return err
		}
		existing, err := j.containers.Forwarders(ctx)
		if err != nil {
			return err
		}
		return work(j, existing)
	})
}

func indexOfForward(all []container.Forwarder, hostPort int32, protocol config.Protocol) int {
	return slices.IndexFunc(all, func(f container.Forwarder) bool { return f.HostPort == hostPort && f.Protocol == protocol })
}

func describeForward(f container.Forward, state string) Forward {
	namespace, service, _ := strings.Cut(f.Service, "/")
	return Forward{HostPort: f.HostPort, Protocol: f.Protocol, Namespace: namespace, Service: service, Port: f.Port, State: state}
}
