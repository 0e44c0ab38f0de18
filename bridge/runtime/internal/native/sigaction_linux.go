//go:build inprocess

package native

const onStack = 0x08000000 // SA_ONSTACK

// sigaction is the struct of glibc and of musl, on amd64 and arm64.
type sigaction struct {
	handler uintptr
	_       [128]byte // the mask
	flags   int32
	_       uintptr // the restorer
}
