package main

import (
	"log/slog"
	"net/http"
	"net/http/pprof"
	"sync"
	"time"
)

// servePprof serves Go's profiles until stop is called. They show the daemon's memory, so only this host may ask.
func servePprof(address string, log *slog.Logger) (stop func(), err error) {
	listener, err := listen("--pprof-listen", address)
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	s := &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}
	var serving sync.WaitGroup
	serving.Go(func() { log.Debug("no longer serving profiles", "cause", s.Serve(listener)) })
	log.Info("serving profiles", "pprof", target(listener))
	return func() {
		_ = s.Close()
		serving.Wait()
	}, nil
}
