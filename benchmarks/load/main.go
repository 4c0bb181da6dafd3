// Load plays members and watchers, each on a connection of its own, against watchbill or plain etcd.
//
// It reads steps such as "join 5000" from standard input, and answers each with the seconds that it
// took. Between steps, its members keep sending heartbeats or pings, and its watchers keep reading.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"runtime/debug"
	"strings"
	"time"
	_ "unsafe" // For go:linkname.

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
)

const (
	ttl = 10 * time.Second
	// As in the Python client.
	pingInterval = 4 * time.Second
	// The generator must not be the one that gives up on a server that is merely busy.
	patience = 5 * time.Minute
)

// gRPC for Go has no public way to ping more often than every 10 s.
//
//go:linkname leastPingInterval google.golang.org/grpc/internal.KeepaliveMinPingTime
var leastPingInterval time.Duration

// A side is one way to do discovery. Its streams last as long as the process does.
type side interface {
	// join returns once the worker is recorded, and keeps it alive.
	join(address string)
	// member connects a process that is not listed. Its switch lists it, or takes it off again.
	member(address string, supervisor bool) func(listed bool)
	// watch calls back with the number of supervisors or workers, at first and on each change.
	watch(supervisors bool, seen func(count int))
}

func main() {
	peer := flag.Bool("etcd", false, "the servers are plain etcd")
	servers := flag.String("servers", "", "host:port,...; members begin on the first, watchers use the last")
	ca := flag.String("ca", "", "the file of the CA's certificate")
	pings := flag.Bool("pings", false, "members ask for their pings to stand for heartbeats")
	flag.Parse()
	// Collecting garbage would take cores from the servers.
	debug.SetGCPercent(400)

	to := newDialer(strings.Split(*servers, ","), *ca)
	if *pings {
		leastPingInterval = 0
		pinging := keepalive.ClientParameters{Time: pingInterval, Timeout: patience}
		to.options = append(to.options, grpc.WithKeepaliveParams(pinging))
	}
	ours := newWatchbill(to, os.Getenv("WATCHBILL_TOKEN"), *pings)
	crowd := newCrowd(ours)
	if *peer {
		crowd = newCrowd(etcd{to})
	}
	steps := map[string]func(count int){
		"join":              crowd.join,
		"expect":            crowd.expect,
		"supervisors":       func(count int) { crowd.addSwitches(count, true) },
		"workers":           func(count int) { crowd.addSwitches(count, false) },
		"watch-supervisors": func(count int) { crowd.addWatchers(count, true) },
		"watch-workers":     func(count int) { crowd.addWatchers(count, false) },
		"list":              crowd.list,
		"moved":             ours.awaitMoves,
		"pages":             ours.readPages,
	}
	for {
		var step string
		var count int
		if _, err := fmt.Scan(&step, &count); err == io.EOF {
			return
		} else if err != nil || steps[step] == nil {
			log.Fatalf("%q is not a step and a count", step)
		}
		watchdog := time.AfterFunc(patience, func() { log.Fatalf("%s took over %s", step, patience) })
		began := time.Now()
		steps[step](count)
		fmt.Println(time.Since(began).Seconds())
		watchdog.Stop()
	}
}

// With thousands of handshakes to compute, this one process would be late with its heartbeats.
var handshakes = make(chan struct{}, 200)

type dialer struct {
	servers []string
	options []grpc.DialOption
}

func newDialer(servers []string, caFile string) dialer {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(caFile)))
	// One version and one key exchange, so that both sides do the same handshake.
	config := &tls.Config{
		RootCAs:          roots,
		MinVersion:       tls.VersionTLS13,
		CurvePreferences: []tls.CurveID{tls.X25519},
	}
	return dialer{servers, []grpc.DialOption{
		grpc.WithTransportCredentials(credentials.NewTLS(config)),
		grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true)),
		// Fixed windows, or the client would follow each message that it receives with a ping.
		grpc.WithStaticStreamWindowSize(1 << 20),
		grpc.WithStaticConnWindowSize(1 << 20),
		grpc.WithReadBufferSize(4096),
		grpc.WithWriteBufferSize(4096),
	}}
}

func (d dialer) first() *grpc.ClientConn { return d.dial(d.servers[0]) }
func (d dialer) last() *grpc.ClientConn  { return d.dial(d.servers[len(d.servers)-1]) }

func (d dialer) dial(server string) *grpc.ClientConn {
	handshakes <- struct{}{}
	defer func() { <-handshakes }()
	connection := must(grpc.NewClient("passthrough:///"+server, d.options...))
	for state := connection.GetState(); state != connectivity.Ready; state = connection.GetState() {
		connection.Connect()
		connection.WaitForStateChange(background, state)
	}
	return connection
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
