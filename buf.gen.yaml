version: v2
clean: true
inputs:
  - directory: proto
    paths:
      - proto/copilotd
plugins:
  - local: bin/protoc-gen-go
    out: gen
    opt: paths=source_relative
  - local: bin/protoc-gen-go-grpc
    out: gen
    opt: paths=source_relative
