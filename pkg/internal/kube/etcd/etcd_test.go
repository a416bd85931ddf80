package etcd

import (
	"context"
	"fmt"
	"net/netip"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"google.golang.org/grpc/credentials/insecure"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

// server has a voter on ::1, a learner on ::2, and on ::3 a learner that has not started.
type server struct {
	leader   uint64
	alarms   []string
	rangeErr error
	changes  string
}

func (s *server) answer(
	_ context.Context, _ string, request, reply any, _ *grpc.ClientConn, _ grpc.UnaryInvoker, _ ...grpc.CallOption,
) error {
	switch request := request.(type) {
	case *pb.MemberListRequest:
		reply.(*pb.MemberListResponse).Members = []*pb.Member{
			{ID: 1, Name: "a", PeerURLs: []string{"https://[::1]:2380"}},
			{ID: 2, Name: "b", PeerURLs: []string{"https://[::2]:2380"}, IsLearner: true},
			{ID: 3, PeerURLs: []string{"https://[::3]:2380"}, IsLearner: true},
		}
	case *pb.StatusRequest:
		*reply.(*pb.StatusResponse) = pb.StatusResponse{
			Header: &pb.ResponseHeader{MemberId: 1}, Leader: s.leader, Errors: s.alarms,
		}
	case *pb.RangeRequest:
		return s.rangeErr
	case *pb.MemberAddRequest:
		s.changes += fmt.Sprint("add ", request.PeerURLs, request.IsLearner)
	case *pb.MemberPromoteRequest:
		s.changes += fmt.Sprint("promote ", request.ID)
	case *pb.MemberRemoveRequest:
		s.changes += fmt.Sprint("remove ", request.ID)
	case *pb.MoveLeaderRequest:
		s.changes += fmt.Sprint("move to ", request.TargetID)
	}
	return nil
}

// The generated constructors take only a *grpc.ClientConn, so an interceptor answers in place of the network.
func (s *server) client(t *testing.T) *Client {
	conn, err := grpc.NewClient("passthrough:///unused",
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithUnaryInterceptor(s.answer))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return &Client{
		Cluster: pb.NewClusterClient(conn), Maintenance: pb.NewMaintenanceClient(conn), KV: pb.NewKVClient(conn),
	}
}

func TestAChangeIsMadeOnlyWhereItIsNeeded(t *testing.T) {
	add := func(c *Client, ctx context.Context, machine node.Addresses) error {
		return c.AddLearner(ctx, machine.V6)
	}
	for i, test := range []struct {
		change        func(*Client, context.Context, node.Addresses) error
		leader        uint64
		address, want string
	}{
		{add, 1, "::4", "add [https://[::4]:2380] true"},
		{add, 1, "::3", ""},
		{(*Client).Promote, 1, "::1", ""},
		{(*Client).Promote, 1, "::2", "promote 2"},
		{(*Client).Promote, 1, "::3", "the new etcd member has not started"},
		{(*Client).Remove, 1, "::2", "remove 2"},
		{(*Client).Remove, 1, "::4", ""},
		{(*Client).MoveLeader, 1, "::2", "move to 2"},
		{(*Client).MoveLeader, 3, "::2", ""},
	} {
		s := &server{leader: test.leader}
		machine := node.Addresses{V6: netip.MustParseAddr(test.address)}
		if err := test.change(s.client(t), t.Context(), machine); err != nil {
			s.changes += err.Error()
		}
		if s.changes != test.want {
			t.Errorf("%d: got %q, want %q", i, s.changes, test.want)
		}
	}
}

func TestHealthNeedsAQuorumAndNoAlarm(t *testing.T) {
	timedOut := status.Error(codes.Unavailable, "timed out")
	for want, s := range map[string]*server{
		"{true <nil>}":    {leader: 1},
		"{false <nil>}":   {leader: 2},
		"{false NOSPACE}": {leader: 1, alarms: []string{"NOSPACE"}},
		"{true the member has no quorum: timed out}": {leader: 1, rangeErr: timedOut},
	} {
		if got := fmt.Sprint(s.client(t).Health(t.Context())); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
