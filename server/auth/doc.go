// Package auth says who is calling: by a bearer token, an OIDC JWT, a client certificate or a trusted proxy's header. It
// also ends the calls of an identity that has expired or been revoked. It may import bridge/access and bridge/fault.
//
// A call is judged by one credential, the first of these that it has: the authorization header, the proxy's header, the
// certificate. Checking that gives a proof, and a Directory says whose the proof is. An open call keeps its proof, so that
// another Directory can judge it again without I/O.
package auth
