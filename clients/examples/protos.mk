PROTO := ../../../proto
# The package copilotd.v1 and what it imports.
CORE := $(shell find $(addprefix $(PROTO)/,buf copilotd/options copilotd/runtime copilotd/v1) -name '*.proto' | LC_ALL=C sort)

# What takes long to build is kept outside the checkout, under a hash of its inputs, so that a fresh clone finds it.
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/copilotd-build

.PHONY: build lint
.DELETE_ON_ERROR:
