package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "supervisor/gen/watchbill/v1"
)

var (
	heartbeat = &pb.RegisterRequest{Action: &pb.RegisterRequest_Heartbeat{Heartbeat: &pb.Heartbeat{}}}
	goodbye   = &pb.RegisterRequest{Action: &pb.RegisterRequest_Goodbye{Goodbye: &pb.Goodbye{}}}
)

// register keeps the address listed as a ready supervisor until ctx ends.
func register(ctx context.Context, service *replicas, address string) error {
	join := &pb.Join{
		App:       app,
		Role:      pb.Role_ROLE_SUPERVISOR,
		Address:   address,
		State:     pb.MemberState_MEMBER_STATE_READY,
		RequestId: rand.Text(),
		// Long enough to find a stream broken at the next heartbeat, and open another.
		ReconnectGrace: durationpb.New(5 * time.Second),
	}
	return service.retry(ctx, func(client pb.ClusterServiceClient) error {
		join.Attempt++
		return attend(ctx, client, join)
	})
}

// attend runs one stream. It leaves the session's id in join, for the next stream to resume.
func attend(ctx context.Context, client pb.ClusterServiceClient, join *pb.Join) error {
	// The stream outlives ctx, to carry the goodbye.
	streamCtx, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()
	stream, err := client.Register(streamCtx)
	if err != nil {
		return err
	}
	interval := 5 * time.Second
	exchange := func(request *pb.RegisterRequest) (*pb.RegisterResponse, error) {
		defer time.AfterFunc(interval, hangUp).Stop()
		_ = stream.Send(request) // If this fails, Recv says why.
		return stream.Recv()
	}

	answer, err := exchange(&pb.RegisterRequest{Action: &pb.RegisterRequest_Join{Join: join}})
	if err != nil {
		return err
	}
	join.SessionId, interval = answer.SessionId, answer.HeartbeatInterval.AsDuration()
	fmt.Println("session:", join.SessionId)
	for err == nil {
		select {
		case <-time.After(interval):
			_, err = exchange(heartbeat)
		case <-ctx.Done():
			_, err = exchange(goodbye)
			return err
		}
	}
	return err
}
