include ../protos.mk

build: build/generated

lint:
	rubocop --format quiet

build/generated: $(CORE)
	rm -rf build && mkdir build
	@protoc -I $(PROTO) --ruby_out=build --grpc_out=build --plugin=protoc-gen-grpc="$$(command -v grpc_ruby_plugin)" $(CORE)
	touch $@
