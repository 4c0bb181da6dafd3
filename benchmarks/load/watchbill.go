package main

import (
	"context"
	"crypto/rand"
	"errors"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "load/gen/watchbill/v1"
)

const (
	app     = "bench"
	service = "/watchbill.v1.ClusterService/"
)

var heartbeat = &pb.RegisterRequest{Action: &pb.RegisterRequest_Heartbeat{Heartbeat: &pb.Heartbeat{}}}

type watchbill struct {
	to         dialer
	authorized context.Context
	moves      *atomic.Int64
	reader     *grpc.ClientConn
	pings      bool
}

func newWatchbill(to dialer, token string, pings bool) watchbill {
	authorized := metadata.AppendToOutgoingContext(background, "authorization", "Bearer "+token)
	return watchbill{to, authorized, &atomic.Int64{}, to.last(), pings}
}

func (w watchbill) open(connection *grpc.ClientConn, method string) grpc.ClientStream {
	both := &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}
	return must(connection.NewStream(w.authorized, both, service+method))
}

// A session is one Register stream, whose every message is answered.
type session struct {
	turn   sync.Mutex
	stream grpc.ClientStream
	joined *pb.RegisterResponse
}

func (w watchbill) register(connection *grpc.ClientConn, join *pb.Join) *session {
	join.App, join.Ttl, join.Pings = app, durationpb.New(ttl), w.pings
	join.Attempt++
	s := &session{stream: w.open(connection, "Register")}
	s.joined = must(s.exchange(&pb.RegisterRequest{Action: &pb.RegisterRequest_Join{Join: join}}))
	if s.joined.Pings != w.pings {
		log.Fatal("the server does not count pings")
	}
	join.SessionId = s.joined.SessionId
	return s
}

func (s *session) exchange(request *pb.RegisterRequest) (*pb.RegisterResponse, error) {
	s.turn.Lock()
	defer s.turn.Unlock()
	_ = s.stream.SendMsg(request) // If this fails, RecvMsg says why.
	answer := &pb.RegisterResponse{}
	return answer, s.stream.RecvMsg(answer)
}

// keepAlive returns as soon as the stream breaks.
func (s *session) keepAlive(connection *grpc.ClientConn) error {
	if s.joined.Pings {
		return s.stream.RecvMsg(&pb.RegisterResponse{})
	}
	for {
		pause, cancel := context.WithTimeout(background, s.joined.HeartbeatInterval.AsDuration())
		broken := connection.WaitForStateChange(pause, connectivity.Ready)
		cancel()
		if broken {
			return errors.New("the connection has ended")
		}
		if _, err := s.exchange(heartbeat); err != nil {
			return err
		}
	}
}

func (w watchbill) join(address string) {
	join := &pb.Join{
		Role: pb.Role_ROLE_WORKER, Address: address, State: pb.MemberState_MEMBER_STATE_READY, RequestId: rand.Text(),
	}
	connection := w.to.first()
	s := w.register(connection, join)
	go func() {
		err := s.keepAlive(connection)
		if len(w.to.servers) > 1 {
			connection.Close()
			connection = w.to.last()
			s = w.register(connection, join)
			w.moves.Add(1)
			err = s.keepAlive(connection)
		}
		log.Fatalf("%s was dropped: %v", address, err)
	}()
}

func (w watchbill) member(address string, supervisor bool) func(bool) {
	join := &pb.Join{Role: pb.Role_ROLE_WORKER, Address: address}
	if supervisor {
		join.Role = pb.Role_ROLE_SUPERVISOR
	}
	connection := w.to.first()
	s := w.register(connection, join)
	go func() { log.Fatalf("%s was dropped: %v", address, s.keepAlive(connection)) }()
	return func(listed bool) {
		state := pb.MemberState_MEMBER_STATE_STARTING
		if listed {
			state = pb.MemberState_MEMBER_STATE_READY
		}
		must(s.exchange(&pb.RegisterRequest{Action: &pb.RegisterRequest_State{State: state}}))
	}
}

func (w watchbill) watch(supervisors bool, seen func(int)) {
	if !supervisors {
		w.watchWorkers(seen)
	}
	stream := w.open(w.to.last(), "WatchSupervisors")
	check(stream.SendMsg(&pb.WatchSupervisorsRequest{App: app}))
	check(stream.CloseSend())
	for list := (&pb.WatchSupervisorsResponse{}); ; seen(len(list.Addresses)) {
		check(stream.RecvMsg(list))
	}
}

func (w watchbill) watchWorkers(seen func(int)) {
	stream := w.open(w.to.last(), "WatchMembers")
	check(stream.SendMsg(&pb.WatchMembersRequest{App: app, Role: pb.Role_ROLE_WORKER}))
	check(stream.CloseSend())
	ready := map[string]bool{}
	for update := (&pb.WatchMembersResponse{}); ; seen(len(ready)) {
		check(stream.RecvMsg(update))
		for _, member := range append(update.Members, update.Removed...) {
			delete(ready, member.Address)
		}
		for _, member := range update.Members {
			if member.State == pb.MemberState_MEMBER_STATE_READY {
				ready[member.Address] = true
			}
		}
	}
}

func (w watchbill) awaitMoves(count int) {
	for w.moves.Load() < int64(count) {
		time.Sleep(10 * time.Millisecond)
	}
}

// readPages reads count pages of the default size, and starts the list again when it ends.
func (w watchbill) readPages(count int) {
	request, page := &pb.ListMembersRequest{App: app}, &pb.ListMembersResponse{}
	for range count {
		check(w.reader.Invoke(w.authorized, service+"ListMembers", request, page))
		request.PageToken = page.NextPageToken
	}
}
