package simulation

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/kindlike/kindlike/pkg/internal/kube/etcd"
)

type member struct {
	id      uint64
	address netip.Addr
	// name is empty until the member has started.
	name    string
	learner bool
}

func (w *World) memberAt(address netip.Addr) int {
	return slices.IndexFunc(w.etcd, func(m member) bool { return m.address == address })
}

func (w *World) hasQuorum() bool {
	var voters, up int
	for _, each := range w.etcd {
		if each.learner {
			continue
		}
		voters++
		if m := w.machineAt(each.address); m != nil && m.etcd {
			up++
		}
	}
	return 2*up > voters
}

// guardQuorum makes it a violation if the quorum is lost before its result is called.
func (w *World) guardQuorum(doing string) func() {
	had := w.hasQuorum()
	return func() {
		if had && !w.hasQuorum() {
			w.violate("etcd lost its quorum by %s", doing)
		}
	}
}

// etcdServer is the member on one machine. Its nil interfaces stand for the calls that kindlike does not make.
type etcdServer struct {
	pb.ClusterClient
	pb.MaintenanceClient
	pb.KVClient
	handle
	closed *atomic.Bool
}

func (h handle) etcdClient() *etcd.Client {
	server := etcdServer{handle: h, closed: &atomic.Bool{}}
	return &etcd.Client{Cluster: server, Maintenance: server, KV: server, Close: func() { server.closed.Store(true) }}
}

func (e etcdServer) serve(ctx context.Context, call Call, needsQuorum bool, do func(*World) error) error {
	call.What = "etcd " + call.What
	return e.onMachine(ctx, call, func(m *machine) error {
		switch {
		case e.closed.Load():
			return errors.New("the client connection is closing")
		case !m.etcd:
			return errors.New("connection refused")
		case m.expired():
			return errors.New("x509: certificate has expired")
		case needsQuorum && !e.world.hasQuorum():
			return errors.New("etcdserver: no leader")
		}
		defer e.world.guardQuorum(call.What)()
		return do(e.world)
	})
}

func (e etcdServer) MemberList(
	ctx context.Context, _ *pb.MemberListRequest, _ ...grpc.CallOption,
) (*pb.MemberListResponse, error) {
	list := &pb.MemberListResponse{}
	err := e.serve(ctx, Call{What: "list"}, false, func(w *World) error {
		for _, m := range w.etcd {
			listed := &pb.Member{ID: m.id, Name: m.name, IsLearner: m.learner}
			listed.PeerURLs = []string{"https://" + m.address.String() + ":2380"}
			if m.name != "" {
				listed.ClientURLs = []string{"https://" + m.address.String() + ":2379"}
			}
			list.Members = append(list.Members, listed)
		}
		return nil
	})
	return list, err
}

func (e etcdServer) MemberAdd(
	ctx context.Context, request *pb.MemberAddRequest, _ ...grpc.CallOption,
) (*pb.MemberAddResponse, error) {
	return nil, e.serve(ctx, Call{What: "add", Changes: true}, true, func(w *World) error {
		if slices.ContainsFunc(w.etcd, func(m member) bool { return m.learner }) {
			return errors.New("etcdserver: too many learner members in cluster")
		}
		peer := netip.MustParseAddrPort(strings.TrimPrefix(request.PeerURLs[0], "https://"))
		w.etcd = append(w.etcd, member{id: uint64(w.next()), address: peer.Addr(), learner: request.IsLearner})
		return nil
	})
}

func (e etcdServer) MemberPromote(
	ctx context.Context, request *pb.MemberPromoteRequest, _ ...grpc.CallOption,
) (*pb.MemberPromoteResponse, error) {
	return nil, e.serve(ctx, Call{What: "promote", Changes: true}, true, func(w *World) error {
		w.etcd[slices.IndexFunc(w.etcd, func(m member) bool { return m.id == request.ID })].learner = false
		return nil
	})
}

func (e etcdServer) MemberRemove(
	ctx context.Context, request *pb.MemberRemoveRequest, _ ...grpc.CallOption,
) (*pb.MemberRemoveResponse, error) {
	return nil, e.serve(ctx, Call{What: "remove", Changes: true}, true, func(w *World) error {
		w.etcd = slices.DeleteFunc(w.etcd, func(m member) bool { return m.id == request.ID })
		return nil
	})
}

// Status makes no member the leader, which only saves an election.
func (e etcdServer) Status(ctx context.Context, _ *pb.StatusRequest, _ ...grpc.CallOption) (*pb.StatusResponse, error) {
	status := &pb.StatusResponse{Header: &pb.ResponseHeader{}}
	err := e.serve(ctx, Call{What: "status"}, false, func(w *World) error {
		self := w.etcd[w.memberAt(w.machines[e.name].address)]
		status.Header.MemberId, status.IsLearner = self.id, self.learner
		return nil
	})
	return status, err
}
