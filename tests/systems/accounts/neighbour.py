"""Does one thing as another account: python neighbour.py ACCOUNT ACTION ARGUMENT...

It changes account only after its imports, since that account may be unable to read this Python.
"""

import contextlib
import os
import pwd
import socket
import sys
from concurrent.futures.thread import ThreadPoolExecutor

import grpc


def read(*paths):
    """Prints all that can be read of these files."""
    for path in paths:
        with contextlib.suppress(OSError), open(path, "rb") as file:
            sys.stdout.buffer.write(file.read())


def connect(*paths):
    for path in paths:
        with socket.socket(socket.AF_UNIX) as probe:
            print(os.strerror(probe.connect_ex(path)))


def listen(address, pem_file=None):
    """Prints the token of each call, until its input ends."""

    class Recorder(grpc.GenericRpcHandler):
        def service(self, call):
            print(dict(call.invocation_metadata).get("authorization"), flush=True)

    server = grpc.server(ThreadPoolExecutor(), [Recorder()], options=[("grpc.so_reuseport", 0)])
    if pem_file:
        with open(pem_file, "rb") as file:
            pem = file.read()
        server.add_secure_port(address, grpc.ssl_server_credentials([(pem, pem)]))
    else:
        server.add_insecure_port(address)
    server.start()
    print("listening", flush=True)
    sys.stdin.read()
    server.stop(None).wait()


if __name__ == "__main__":
    name, action, *arguments = sys.argv[1:]
    account = pwd.getpwnam(name)
    os.setgroups([])
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
    {"read": read, "connect": connect, "listen": listen}[action](*arguments)
