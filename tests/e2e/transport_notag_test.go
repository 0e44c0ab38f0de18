//go:build !inprocess

package e2e_test

import "testing"

func TestDefaultBuildSaysHowToGetInProcess(t *testing.T) {
	t.Parallel()
	wantRefusedStart(t, nil, []string{"--runtime-transport", "inprocess"}, "go build -tags inprocess")
}
