"""For each line of input, calls the target 20 times, and prints who answered or the error."""

import sys

import grpc

with grpc.insecure_channel(sys.argv[1]) as channel:
    who = channel.unary_unary("/test.Member/Who")
    for _ in sys.stdin:
        try:
            print(*sorted({who(b"", timeout=30).decode() for _ in range(20)}), flush=True)
        except grpc.RpcError as error:
            print("error:", repr(error.details()), flush=True)
