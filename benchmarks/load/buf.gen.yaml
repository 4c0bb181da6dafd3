version: v2
clean: true
inputs:
  - directory: ../../protos
    paths: [../../protos/watchbill/v1]
plugins:
  - local: ../../.envs/bench/bin/protoc-gen-go
    out: gen
