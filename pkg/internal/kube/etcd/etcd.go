// Package etcd reads and changes the membership of a cluster's etcd, through one of its nodes.
package etcd

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/kindlike/kindlike/pkg/internal/kube/pki"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

const (
	// Local is the member on the node itself.
	Local = "localhost:2379"
	// PeerPort is where members talk to each other.
	PeerPort = 2380
)

// Client is a connection to one member.
type Client struct {
	// These are etcd's gRPC services.
	Cluster     etcdserverpb.ClusterClient
	Maintenance etcdserverpb.MaintenanceClient
	KV          etcdserverpb.KVClient
	// Close ends the connection.
	Close func()
}

// NewClient returns a client that reaches address from inside via. It connects on first use.
func NewClient(via node.Node, address string, keys pki.Credentials) (*Client, error) {
	certificate, err := tls.X509KeyPair(keys.Certificate, keys.Key)
	if err != nil {
		return nil, err
	}
	security := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{certificate}}
	security.RootCAs.AppendCertsFromPEM(keys.CA)
	conn, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return dial(ctx, via, address) }),
		grpc.WithTransportCredentials(credentials.NewTLS(security)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 200 * time.Millisecond, Multiplier: 1.5, MaxDelay: time.Second},
			MinConnectTimeout: time.Minute,
		}))
	if err != nil {
		return nil, err
	}
	return &Client{
		Cluster:     etcdserverpb.NewClusterClient(conn),
		Maintenance: etcdserverpb.NewMaintenanceClient(conn),
		KV:          etcdserverpb.NewKVClient(conn),
		Close:       func() { _ = conn.Close() },
	}, nil
}

func dial(ctx context.Context, via node.Node, address string) (net.Conn, error) {
	conn, err := via.Dial(ctx, "tcp", address)
	// With IPv6 first, k3s listens only there, and not every host's "localhost" has that address.
	if err != nil && address == Local {
		if conn, ipv6Err := via.Dial(ctx, "tcp", "[::1]:2379"); ipv6Err == nil {
			return conn, nil
		}
	}
	return conn, err
}

// Member is one member of etcd.
type Member struct {
	ID uint64
	// Name and ClientAddress are empty until the member has started.
	Name, ClientAddress string
	PeerURL             string
	// Learner is set on a member that does not vote yet, and so does not count for the quorum.
	Learner bool
}

// Address is that of the member's machine.
func (m Member) Address() netip.Addr {
	address, _ := netip.ParseAddrPort(hostOf(m.PeerURL)) // A name is the address of no machine of ours.
	return address.Addr()
}

func hostOf(text string) string {
	parsed, err := url.Parse(text)
	if err != nil {
		return ""
	}
	return parsed.Host
}

// Quorum is how many of so many voters must be up.
func Quorum(voters int) int { return voters/2 + 1 }

// explain drops gRPC's wrapping.
func explain(doing string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %s", doing, status.Convert(err).Message())
}

// Members lists the members as this one knows them. It needs no quorum.
func (c *Client) Members(ctx context.Context) (members []Member, err error) {
	list, err := c.Cluster.MemberList(ctx, &etcdserverpb.MemberListRequest{})
	for _, m := range list.GetMembers() {
		member := Member{ID: m.ID, Name: m.Name, Learner: m.IsLearner, PeerURL: m.PeerURLs[0]}
		if len(m.ClientURLs) > 0 {
			member.ClientAddress = hostOf(m.ClientURLs[0])
		}
		members = append(members, member)
	}
	return members, explain("listing etcd's members", err)
}

// Health is what a member says about itself.
type Health struct {
	Leader bool
	// Problem is nil if the member is part of a quorum, and has raised no alarm.
	Problem error
}

// Health asks the member.
func (c *Client) Health(ctx context.Context) Health {
	state, err := c.Maintenance.Status(ctx, &etcdserverpb.StatusRequest{})
	switch {
	case err != nil:
		return Health{Problem: explain("the member does not answer", err)}
	case len(state.Errors) > 0:
		return Health{Problem: errors.New(strings.Join(state.Errors, "; "))}
	case state.IsLearner:
		return Health{}
	}
	// A member goes on naming its leader for a while after it has lost the quorum.
	_, err = c.KV.Range(ctx, &etcdserverpb.RangeRequest{Key: []byte("health"), CountOnly: true})
	return Health{Leader: state.Leader == state.Header.MemberId, Problem: explain("the member has no quorum", err)}
}

// memberOn returns the member on a machine, or nil.
func (c *Client) memberOn(ctx context.Context, machine node.Addresses) (*Member, error) {
	members, err := c.Members(ctx)
	if i := slices.IndexFunc(members, func(m Member) bool { return machine.Has(m.Address()) }); i >= 0 {
		return &members[i], nil
	}
	return nil, err
}

// The changes below may be repeated. They need to be: etcd refuses them for five seconds after a member connects.

// AddLearner announces a member. As a learner, it cannot cost the quorum by failing to start.
func (c *Client) AddLearner(ctx context.Context, address netip.Addr) error {
	if member, err := c.memberOn(ctx, node.Addresses{V4: address}); member != nil || err != nil {
		return err
	}
	peer := "https://" + netip.AddrPortFrom(address, PeerPort).String()
	_, err := c.Cluster.MemberAdd(ctx, &etcdserverpb.MemberAddRequest{PeerURLs: []string{peer}, IsLearner: true})
	return explain("adding a member to etcd", err)
}

// Promote gives a machine's learner the vote. etcd refuses until it has caught up.
func (c *Client) Promote(ctx context.Context, machine node.Addresses) error {
	member, err := c.memberOn(ctx, machine)
	switch {
	case err != nil:
		return err
	case member == nil || member.Name == "":
		return errors.New("the new etcd member has not started")
	case !member.Learner:
		return nil
	}
	_, err = c.Cluster.MemberPromote(ctx, &etcdserverpb.MemberPromoteRequest{ID: member.ID})
	return explain("promoting the new etcd member", err)
}

// Remove removes a machine's member, if it has one.
func (c *Client) Remove(ctx context.Context, machine node.Addresses) error {
	member, err := c.memberOn(ctx, machine)
	if member == nil {
		return err
	}
	_, err = c.Cluster.MemberRemove(ctx, &etcdserverpb.MemberRemoveRequest{ID: member.ID})
	return explain("removing the member from etcd", err)
}

// MoveLeader makes another machine's member the leader if this one is, which spares clients an election.
func (c *Client) MoveLeader(ctx context.Context, to node.Addresses) error {
	target, err := c.memberOn(ctx, to)
	if target == nil || !c.Health(ctx).Leader {
		return err
	}
	_, err = c.Maintenance.MoveLeader(ctx, &etcdserverpb.MoveLeaderRequest{TargetID: target.ID})
	return explain("moving etcd's leader", err)
}
