package web

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"
)

// Listen opens a Unix socket. The services believe the Sealane-* headers of whoever connects, so the socket's folder
// must be closed to all but its owner and group.
func Listen(path string) (net.Listener, error) {
	folder, err := os.Stat(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	if folder.Mode().Perm()&0o007 != 0 {
		return nil, fmt.Errorf("the folder of %s is open to all users: run chmod o= on it", path)
	}
	if old, err := os.Lstat(path); err == nil && old.Mode().Type() == os.ModeSocket {
		probe, err := net.Dial("unix", path)
		if err == nil {
			probe.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			os.Remove(path) // A killed process left it.
		}
	}
	return net.Listen("unix", path)
}

// Site is a handler and where it is served.
type Site struct {
	Listener net.Listener
	Handler  http.Handler
}

// Serve runs until SIGINT or SIGTERM. It then stops the sites in order, and lets running requests finish.
func Serve(sites ...Site) error {
	signalled, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	failed := make(chan error, len(sites))
	var servers []*http.Server
	for _, site := range sites {
		server := &http.Server{
			Handler:     site.Handler,
			ReadTimeout: 30 * time.Second,
			// Callers close idle connections. If this end did, a request could be sent into a closing one.
			IdleTimeout:    -1,
			MaxHeaderBytes: 64 << 10,
		}
		servers = append(servers, server)
		go func() { failed <- server.Serve(site.Listener) }()
	}

	var err error
	select {
	case <-signalled.Done():
	case err = <-failed:
	}
	stop() // A second signal ends the process at once.
	grace, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	for _, server := range servers {
		err = errors.Join(err, server.Shutdown(grace))
	}
	return err
}
