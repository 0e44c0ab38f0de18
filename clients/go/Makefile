.PHONY: driver

driver: ## Build the conformance suite's driver.
	go build -o conformance/driver ./conformance
