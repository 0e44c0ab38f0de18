include ../protos.mk

SOURCES := Makefile Cargo.toml build.rs $(sort $(wildcard src/*.rs))
OUT := $(CACHE)/rust/$(shell { rustc --version; cat $(SOURCES) $(CORE); } | sha256sum | cut -c-16)
export CARGO_TARGET_DIR := $(CACHE)/cargo

# Checkouts share the target directory, and cargo compares times, not contents. So only the dependencies are reused.
afresh = mkdir -p $(OUT) && flock $(CACHE)/rust sh -c 'cargo clean --quiet --package weather && $(1)'

build: $(OUT)/weather
	mkdir -p build && ln -sf $< build/weather

lint: $(OUT)/passed-clippy
	cargo fmt --check

$(OUT)/weather:
	$(call afresh,cargo build --quiet && mv $(CARGO_TARGET_DIR)/debug/weather $@)

$(OUT)/passed-clippy:
	$(call afresh,cargo clippy --quiet -- --deny warnings && touch $@)
