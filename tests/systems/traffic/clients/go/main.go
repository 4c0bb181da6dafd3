// For each line of input, calls the target 20 times, and prints who answered or the error.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	_ "google.golang.org/grpc/xds"
)

type text struct{}

func (text) Name() string                       { return "proto" }
func (text) Marshal(any) ([]byte, error)        { return nil, nil }
func (text) Unmarshal(data []byte, v any) error { *v.(*string) = string(data); return nil }

func main() {
	channel, err := grpc.NewClient(os.Args[1], grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		fmt.Println(round(channel))
	}
}

func round(channel *grpc.ClientConn) string {
	answers := map[string]bool{}
	for range 20 {
		var who string
		if err := channel.Invoke(context.Background(), "/test.Member/Who", "", &who, grpc.ForceCodec(text{})); err != nil {
			return fmt.Sprintf("error: %q", err)
		}
		answers[who] = true
	}
	return strings.Join(slices.Sorted(maps.Keys(answers)), " ")
}
