package main

import (
	"context"
	"fmt"
	"log"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// etcd makes the calls that etcd's own client and its endpoints package would.
type etcd struct{ to dialer }

var background = context.Background()

func prefix(supervisors bool) string {
	if supervisors {
		return "bench/supervisor/"
	}
	return "bench/worker/"
}

func entry(address string, supervisor bool, lease int64) *pb.PutRequest {
	value := fmt.Appendf(nil, `{"Addr": %q}`, address)
	return &pb.PutRequest{Key: []byte(prefix(supervisor) + address), Value: value, Lease: lease}
}

// patiently repeats a call that etcd was too busy to answer.
func patiently[Q, A any](call func(context.Context, Q, ...grpc.CallOption) (A, error), request Q) A {
	for ; ; time.Sleep(100 * time.Millisecond) {
		answer, err := call(background, request)
		if code := status.Code(err); code != codes.Unavailable && code != codes.ResourceExhausted {
			return must(answer, err)
		}
	}
}

func (e etcd) join(address string) {
	connection := e.to.first()
	leases := pb.NewLeaseClient(connection)
	lease := patiently(leases.LeaseGrant, &pb.LeaseGrantRequest{TTL: int64(ttl.Seconds())}).ID
	// Renewing starts before the put, which a busy etcd may take longer than the TTL to answer.
	go func() {
		stream := must(leases.LeaseKeepAlive(background))
		for {
			check(stream.Send(&pb.LeaseKeepAliveRequest{ID: lease}))
			if must(stream.Recv()).TTL <= 0 {
				log.Fatalf("the lease of %s has ended", address)
			}
			time.Sleep(ttl / 3)
		}
	}()
	patiently(pb.NewKVClient(connection).Put, entry(address, false, lease))
}

func (e etcd) member(address string, supervisor bool) func(bool) {
	keys, put := pb.NewKVClient(e.to.first()), entry(address, supervisor, 0)
	must(keys.Range(background, &pb.RangeRequest{Key: put.Key}))
	return func(listed bool) {
		if listed {
			must(keys.Put(background, put))
		} else {
			must(keys.DeleteRange(background, &pb.DeleteRangeRequest{Key: put.Key}))
		}
	}
}

func (e etcd) watch(supervisors bool, seen func(int)) {
	connection := e.to.last()
	from, to := []byte(prefix(supervisors)), []byte(prefix(supervisors)+"\xff")
	list := must(pb.NewKVClient(connection).Range(background, &pb.RangeRequest{Key: from, RangeEnd: to}))
	stream := must(pb.NewWatchClient(connection).Watch(background))
	create := &pb.WatchCreateRequest{Key: from, RangeEnd: to, StartRevision: list.Header.Revision + 1}
	check(stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}))
	for count := len(list.Kvs); ; seen(count) {
		for _, event := range must(stream.Recv()).Events {
			if event.Type == mvccpb.DELETE {
				count--
			} else if event.Kv.Version == 1 {
				count++
			}
		}
	}
}
