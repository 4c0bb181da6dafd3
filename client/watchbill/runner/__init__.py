"""The program in every job: it calls the service, runs what it is assigned, and reports.

It is two processes. The runner talks to the service. Its child, the keeper, is the parent of the
command. Both are subreapers, and each ends the command's tree if the other dies.

Only grpcio, protobuf and the standard library are used. Nothing here is public.
"""
