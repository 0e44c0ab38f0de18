//go:build inprocess

package native

const onStack = 0x1 // SA_ONSTACK

// sigaction is the struct of libSystem.
type sigaction struct {
	handler uintptr
	_       uint32 // the mask
	flags   int32
}
