"""The program in every job: it calls the service, runs what it is assigned, and reports.

It is two processes. The runner talks to the service. Its child, the keeper, is the parent of the
command. Both are subreapers, and each ends the command's tree if the other dies.
Several ranks on one host have a launcher above their runners. Each further command has a minder,
which is a child of the keeper.

Only grpcio, protobuf and the standard library are used. Nothing here is public.
"""
