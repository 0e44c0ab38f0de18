// Package bridge runs a tenant's sessions between the store and the Copilot runtime.
//
// A session belongs to the store; streams and runtime processes come and go. While a session is in use, one goroutine
// owns it. That goroutine never waits on the runtime, the store or a client: it starts the work elsewhere and takes the
// result as another message. Its decisions are made by package machine, and this package carries them out.
//
// Requests and results are the contract's messages, and errors are of package fault. It imports no gRPC.
package bridge
