// A stock gRPC client that finds its servers through etcd, and prints who answers each call.
// Its argument is etcd's URL.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/naming/resolver"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"
)

func dial(etcd *clientv3.Client) (*grpc.ClientConn, error) {
	builder, err := resolver.NewBuilder(etcd)
	if err != nil {
		return nil, err
	}
	return grpc.NewClient("etcd:///watchbill/members/demo/supervisor/ready",
		grpc.WithResolvers(builder),
		grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"round_robin": {}}]}`),
		grpc.WithTransportCredentials(insecure.NewCredentials()))
}

func main() {
	etcd, err := clientv3.NewFromURL(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	conn, err := dial(etcd)
	if err != nil {
		log.Fatal(err)
	}
	for range time.Tick(20 * time.Millisecond) {
		var server peer.Peer
		_, err := healthpb.NewHealthClient(conn).Check(
			context.Background(), &healthpb.HealthCheckRequest{}, grpc.Peer(&server))
		if err != nil {
			fmt.Println("failed")
		} else {
			fmt.Println(server.Addr)
		}
	}
}
