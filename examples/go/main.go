// A supervisor that registers, watches its peers and borrows a worker, until it is interrupted.
// docs/protocol.md explains each step. Without an address, it only watches.
package main

//go:generate buf generate

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "supervisor/gen/watchbill/v1"
)

var app = cmp.Or(os.Getenv("WATCHBILL_APP"), "demo")

func main() {
	log.SetFlags(0)
	service, err := dial()
	if err != nil {
		log.Fatal(err)
	}
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	group, ctx := errgroup.WithContext(interrupted)
	context.AfterFunc(interrupted, func() {
		time.Sleep(10 * time.Second)
		log.Fatal("gave up waiting for the service")
	})

	group.Go(func() error { return watch(ctx, service) })
	if len(os.Args) > 1 {
		group.Go(func() error { return register(ctx, service, os.Args[1]) })
		group.Go(func() error { return borrowWorker(ctx, service) })
		group.Go(func() error { return showAnError(ctx, service) })
	}
	if err := group.Wait(); err != nil && interrupted.Err() == nil {
		log.Fatalf("failed: %s: %v", reason(err), err)
	}
}

func watch(ctx context.Context, service *replicas) error {
	return service.retry(ctx, func(client pb.ClusterServiceClient) error {
		stream, err := client.WatchSupervisors(ctx, &pb.WatchSupervisorsRequest{App: app})
		if err != nil {
			return err
		}
		for {
			list, err := stream.Recv()
			if err != nil {
				return err
			}
			if !list.Stale {
				fmt.Println("supervisors:", strings.Join(list.Addresses, " "))
			}
		}
	})
}

func borrowWorker(ctx context.Context, service *replicas) (err error) {
	// Every repeat carries the same id, and so gives the same worker.
	request := &pb.RequestWorkerRequest{
		App:       app,
		RequestId: rand.Text(),
		Command:   []string{"python3", "-m", "http.server", "{port}", "--bind", "{host}"},
		Timeout:   durationpb.New(5 * time.Minute),
	}
	// Hanging up releases nothing, so this must run even if no answer came.
	defer func() {
		err = errors.Join(err, release(context.WithoutCancel(ctx), service, request.RequestId))
	}()

	var worker *pb.RequestWorkerResponse
	err = service.retry(ctx, func(client pb.ClusterServiceClient) (err error) {
		worker, err = client.RequestWorker(ctx, request)
		return err
	})
	if err != nil {
		return err
	}
	get, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+worker.Node.Address, nil)
	if err != nil {
		return err
	}
	page, err := http.DefaultClient.Do(get)
	if err != nil {
		return err
	}
	fmt.Println("worker:", worker.Node.Id, "answered", page.StatusCode)
	return page.Body.Close()
}

func release(ctx context.Context, service *replicas, requestID string) error {
	return service.retry(ctx, func(client pb.ClusterServiceClient) error {
		released, err := client.ReleaseWorker(ctx, &pb.ReleaseWorkerRequest{App: app, RequestId: requestID})
		for _, node := range released.GetNodes() {
			fmt.Println("released:", node.Id)
		}
		return err
	})
}

func showAnError(ctx context.Context, service *replicas) error {
	err := service.retry(ctx, func(client pb.ClusterServiceClient) error {
		_, err := client.GetNode(ctx, &pb.GetNodeRequest{App: app, Node: "no-such-node"})
		return err
	})
	if reason(err) != "NODE_NOT_FOUND" {
		return err
	}
	fmt.Println("expected error:", reason(err))
	return nil
}
