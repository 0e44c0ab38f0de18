include ../protos.mk

CXXFLAGS := -std=c++17 -O0 -isystem build/gen $(shell pkg-config --cflags grpc++ protobuf)
LDLIBS := $(shell pkg-config --libs grpc++ protobuf)

V1 := $(filter $(PROTO)/copilotd/v1/%,$(CORE))
IMPORTS := $(filter-out $(V1),$(CORE))

# $(call object,NAME,PROTOS,FILES) names an object by all that goes into it. A descriptor set has no comments.
object = $(CACHE)/cpp/$(1)-$(shell { $(CXX) --version; pkg-config --modversion grpc++ protobuf; cat Makefile unite $(3); \
	protoc -I $(PROTO) --include_imports -o /dev/stdout $(2); } | sha256sum | cut -c-16).o
IMPORTS_O := $(call object,imports,$(IMPORTS))
V1_O := $(call object,v1,$(V1))
WEATHER_O := $(call object,weather,$(V1),weather.cc)

compile = mkdir -p $(@D) && $(CXX) $(CXXFLAGS) -c $(1) -o $@.$$$$ && mv $@.$$$$ $@
sources = $(1:$(PROTO)/%.proto=%.pb.cc)

build: $(IMPORTS_O) $(V1_O) $(WEATHER_O)
	mkdir -p build && $(CXX) $^ $(LDLIBS) -o build/weather

lint: $(WEATHER_O)
	clang-format --dry-run --Werror weather.cc

$(IMPORTS_O): | build/gen/imports.cc
	$(call compile,build/gen/imports.cc)

$(V1_O): | build/gen/imports.cc
	$(call compile,build/gen/v1.cc)

$(WEATHER_O): | build/gen/imports.cc
	$(call compile,-Wall -Wextra -Werror weather.cc)

build/gen/imports.cc: $(CORE) Makefile unite
	rm -rf $(@D) && mkdir -p $(@D)
	@protoc -I $(PROTO) --cpp_out=code_size:$(@D) --grpc_out=$(@D) --plugin=protoc-gen-grpc="$$(command -v grpc_cpp_plugin)" $(CORE)
	@./unite $(call sources,$(V1)) copilotd/v1/session_service.grpc.pb.cc > $(@D)/v1.cc
	@./unite $(call sources,$(IMPORTS)) > $@
