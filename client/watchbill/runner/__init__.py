"""Runs in every job: calls the service, starts the command that it is assigned, and reports.

It is two processes. The runner talks to the service. Its child, the shim, is the parent of the
command. Both are subreapers, and each ends the command's tree if the other dies.
Several ranks on one host have a launcher above their runners. Each exec (a command that runs
beside the node's own) has an exec shim, which is a child of the shim.

If runner and shim are killed together, the kernel kills the command, and the local driver the rest
of its tree. The launcher passes on TERM, INT and HUP, and the kernel kills its runners if it dies.

Only grpcio, protobuf and the standard library are used. Nothing here is public.
"""
