//go:build !linux

package e2e_test

func (r operatorRig) chatAtATerminal() { r.t.Skip("the test opens a terminal in Linux's way") }
