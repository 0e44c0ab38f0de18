// Package copilotd is a client of the copilotd daemon.
//
// It retries calls, follows turns across broken connections and restarts of the daemon, and runs each callback once. The
// messages are those of the generated package, github.com/copilotd/copilotd/gen/copilotd/v1, and [Client.Conn] serves
// any generated stub, for the calls that have no method here.
//
// Every type is safe for concurrent use. A failure is an [*Error], or the error of the context that ended the call.
package copilotd
