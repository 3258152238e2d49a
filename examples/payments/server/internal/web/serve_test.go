package web

import (
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
)

func listenInScratch(t *testing.T) net.Listener {
	t.Chdir(t.TempDir())
	os.Chmod(".", 0o700)
	listener, err := Listen("socket")
	if err != nil {
		t.Fatal(err)
	}
	return listener
}

func TestListen(t *testing.T) {
	first := listenInScratch(t)
	if _, err := Listen("socket"); err == nil {
		t.Error("a live socket was taken over")
	}
	first.(*net.UnixListener).SetUnlinkOnClose(false)
	first.Close()
	second, err := Listen("socket")
	if err != nil {
		t.Fatalf("a dead socket was in the way: %v", err)
	}
	second.Close()
	os.Chmod(".", 0o701)
	if _, err := Listen("socket"); err == nil || !strings.Contains(err.Error(), "open to all users") {
		t.Errorf("in an open folder: %v", err)
	}
}

func TestARunningRequestOutlivesTheSignal(t *testing.T) {
	finished := false
	site := Site{listenInScratch(t), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		syscall.Kill(os.Getpid(), syscall.SIGTERM)
		for _, err := os.Stat("socket"); err == nil; _, err = os.Stat("socket") {
			time.Sleep(time.Millisecond)
		}
		io.WriteString(w, "done")
		finished = true
	})}
	caller, err := net.Dial("unix", "socket")
	if err != nil {
		t.Fatal(err)
	}
	io.WriteString(caller, "GET / HTTP/1.0\r\n\r\n")
	if err := Serve(site); err != nil || !finished {
		t.Fatal(finished, err)
	}
	if answer, _ := io.ReadAll(caller); !strings.HasSuffix(string(answer), "done") {
		t.Errorf("%q", answer)
	}
}
