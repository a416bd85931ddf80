package readiness

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
	"github.com/kindlike/kindlike/pkg/internal/task/retry"
)

// Prober tries the pod network of a cluster on hosts.
type Prober struct {
	API      *kube.Client
	Expected Expectation
	// Members are those that can be probed. One is skipped as a peer if its Node is not Ready.
	Members []Target
	// Timeout is how long an answer may take.
	Timeout time.Duration
	// Explain looks for the cause of a failure, as [provider.NetworkChecker] does.
	Explain func(context.Context) (certain, suspected error)

	mu                 sync.Mutex
	explained          time.Time
	certain, suspected error
}

// Check tries a Service, DNS, and each other host's pods.
func (p *Prober) Check(ctx context.Context, from Target) error {
	ctx, cancel := context.WithTimeout(ctx, 4*p.Timeout)
	defer cancel()
	peers, err := p.peers(ctx, from)
	if err != nil {
		return err
	}
	request, err := p.request(ctx, peers)
	if err != nil {
		return err
	}
	failures, err := probe(ctx, from, request)
	if err != nil {
		return fmt.Errorf("the kindnet pod on %s does not answer (%w); "+
			"see 'kubectl -n kube-system get pods -l app=kindnet -o wide'", from.Name(), err)
	}
	if unreached := describe(failures, peers); unreached != "" {
		return fmt.Errorf("pods on %s cannot reach %s", from.Name(), unreached)
	}
	return nil
}

// peers returns the names of the other members, by their pod ranges.
func (p *Prober) peers(ctx context.Context, from Target) (map[netip.Prefix]string, error) {
	nodes, err := p.API.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	peers := map[netip.Prefix]string{}
	for _, object := range nodes.Items {
		i := slices.IndexFunc(p.Members, func(member Target) bool { return member.KubernetesName == object.Name })
		if i < 0 || object.Name == from.KubernetesName || kube.CheckReady(&object) != nil {
			continue
		}
		for _, cidr := range object.Spec.PodCIDRs {
			podRange, err := netip.ParsePrefix(cidr)
			if err != nil {
				return nil, err
			}
			peers[podRange] = p.Members[i].Name()
		}
	}
	return peers, nil
}

func (p *Prober) request(ctx context.Context, peers map[netip.Prefix]string) (protocol.ProbeRequest, error) {
	request := protocol.ProbeRequest{
		Peers: slices.SortedFunc(maps.Keys(peers), netip.Prefix.Compare), Timeout: p.Timeout, Name: p.Expected.apiName(),
	}
	if p.Expected.Caveat() != "" {
		return request, nil
	}
	var apiErr, dnsErr error
	request.Service, apiErr = p.serviceAddress(ctx, metav1.NamespaceDefault, "kubernetes", 443)
	request.DNS, dnsErr = p.serviceAddress(ctx, metav1.NamespaceSystem, "kube-dns", 53)
	return request, errors.Join(apiErr, dnsErr)
}

func (p *Prober) serviceAddress(ctx context.Context, namespace, name string, port uint16) (netip.AddrPort, error) {
	service, err := p.API.Services(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return netip.AddrPort{}, err
	}
	address, err := netip.ParseAddr(service.Spec.ClusterIP)
	if service.Spec.ClusterIP == corev1.ClusterIPNone {
		err = fmt.Errorf("the Service %s/%s is headless (it has no ClusterIP)", namespace, name)
	}
	return netip.AddrPortFrom(address, port), err
}

func probe(ctx context.Context, from node.Node, request protocol.ProbeRequest) (protocol.ProbeFailures, error) {
	var failures protocol.ProbeFailures
	conn, err := from.Dial(ctx, "unix", protocol.ProbeSocket)
	if err != nil {
		return failures, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := json.NewEncoder(conn).Encode(request); err != nil {
		return failures, err
	}
	err = json.NewDecoder(conn).Decode(&failures)
	return failures, err
}

func describe(f protocol.ProbeFailures, peers map[netip.Prefix]string) string {
	var parts []string
	if f.Service != "" {
		parts = append(parts, fmt.Sprintf("the kubernetes Service (%s)", f.Service))
	}
	if f.DNS != "" {
		parts = append(parts, fmt.Sprintf("cluster DNS (%s)", f.DNS))
	}
	byReason := map[string][]string{}
	for podRange, reason := range f.Peers {
		byReason[reason] = append(byReason[reason], peers[podRange])
	}
	for _, reason := range slices.Sorted(maps.Keys(byReason)) {
		names := slices.Compact(slices.Sorted(slices.Values(byReason[reason])))
		parts = append(parts, fmt.Sprintf("pods on %s (%s)", strings.Join(names, ", "), reason))
	}
	return strings.Join(parts, ", nor ")
}

// CheckAll checks from each node at once, and if any fails, adds the likely cause.
func (p *Prober) CheckAll(ctx context.Context, nodes []Target) error {
	if err := parallel.Each(nodes, func(from Target) error { return p.Check(ctx, from) }); err != nil {
		ctx, cancel := context.WithTimeout(ctx, 10*p.Timeout)
		defer cancel()
		certain, suspected := p.Explain(ctx)
		return errors.Join(err, cmp.Or(certain, suspected))
	}
	return nil
}

// explainAfter is in timeouts. Until then, a failure is most likely a pod that is still starting.
const explainAfter = 6

// Await ends early if a firewall is certain to be the cause.
func (p *Prober) Await(ctx context.Context, from Target) error {
	began := time.Now()
	return kube.Retry(ctx, func() error {
		err := p.Check(ctx, from)
		if err == nil || time.Since(began) < explainAfter*p.Timeout {
			return err
		}
		certain, suspected := p.explain(ctx)
		if certain != nil {
			return retry.Permanent(errors.Join(err, certain))
		}
		return errors.Join(err, suspected)
	})
}

// explain shares one answer among the nodes that wait.
func (p *Prober) explain(ctx context.Context) (certain, suspected error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.explained) > time.Minute {
		p.certain, p.suspected = p.Explain(ctx)
		p.explained = time.Now()
	}
	return p.certain, p.suspected
}
