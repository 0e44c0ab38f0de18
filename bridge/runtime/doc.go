// Package runtime owns the Copilot runtime's processes: it finds and installs
// the executable ([Locator]), and starts, supervises and shares processes among
// sessions ([Pool]). It routes by session id and knows nothing else of sessions.
// Of this module it imports only jsonrpc and its own subpackages.
//
// A program that uses a Pool calls [RunReaper] first, in main and in TestMain.
package runtime
