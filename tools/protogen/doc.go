// Protogen derives the protobuf packages copilotd.runtime.v1 and copilotd.rpc.v1
// from the JSON schemas that ship with the Copilot runtime.
//
// Usage:
//
//	go -C tools/protogen run . -schemas DIR
//
// A run has three stages. Deriving turns the schemas that are reachable from
// the roots, and from the methods that methods.txt offers, into declarations
// without numbers. Merging folds those into the lock file, which remembers every
// declaration that was ever published and only grows. Rendering prints the
// merged declarations as proto source.
//
// It imports only the standard library. docs/derived-types.md has the mapping.
package main
