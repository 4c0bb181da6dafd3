package main

import (
	"cmp"
	"context"
	"log"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	pb "supervisor/gen/watchbill/v1"
)

type replicas struct {
	clients []pb.ClusterServiceClient
	current atomic.Int64
}

func dial() (*replicas, error) {
	tls := credentials.NewTLS(nil)
	if ca := os.Getenv("WATCHBILL_CA"); ca != "" {
		var err error
		if tls, err = credentials.NewClientTLSFromFile(ca, ""); err != nil {
			return nil, err
		}
	}
	// By default, a connection waits up to two minutes before it tries again.
	reconnect := backoff.DefaultConfig
	reconnect.MaxDelay = time.Second

	service := &replicas{}
	for address := range strings.SplitSeq(cmp.Or(os.Getenv("WATCHBILL_SERVER"), "127.0.0.1:7400"), ",") {
		connection, err := grpc.NewClient(strings.TrimSpace(address),
			grpc.WithTransportCredentials(tls),
			grpc.WithPerRPCCredentials(bearer(strings.TrimSpace(os.Getenv("WATCHBILL_TOKEN")))),
			grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 5 * time.Second}),
			grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 5 * time.Second}),
		)
		if err != nil {
			return nil, err
		}
		service.clients = append(service.clients, pb.NewClusterServiceClient(connection))
	}
	return service, nil
}

type bearer string

func (token bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(token)}, nil
}

func (bearer) RequireTransportSecurity() bool { return true }

// retry makes a call on one replica after another, until it succeeds or fails for good.
func (service *replicas) retry(ctx context.Context, call func(pb.ClusterServiceClient) error) error {
	for {
		index := service.current.Load()
		err := call(service.clients[index])
		if !isPassing(err) || ctx.Err() != nil {
			return err
		}
		log.Println("retrying:", err)
		service.current.CompareAndSwap(index, (index+1)%int64(len(service.clients)))
		time.Sleep(500 * time.Millisecond)
	}
}

func isPassing(err error) bool {
	switch status.Code(err) {
	case codes.Unavailable:
		return true
	case codes.Canceled, codes.DeadlineExceeded, codes.Internal, codes.Unknown:
		return reason(err) == "" || reason(err) == "SESSION_EXPIRED"
	}
	return reason(err) == "RATE_LIMITED"
}

// reason is empty for an error that did not come from the service.
func reason(err error) string {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return info.Reason
		}
	}
	return ""
}
