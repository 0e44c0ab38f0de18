// Package access decides who may make a request, from the annotations of copilotd.options.v1 alone. A new method or
// field is guarded by annotating it, and no code names one. It may import fault.
package access
