EXAMPLES := ruby rust cpp polyglot

.PHONY: build lint

build lint:
	set -e; for example in $(EXAMPLES); do $(MAKE) -C $$example $@; done
