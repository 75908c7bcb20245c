// Package testhost has what tests need to run servers as processes on this machine: a port
// that stays free, and a child that ends with its parent.
package testhost

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
)

// ReservePort returns a loopback address whose port the kernel will not assign to
// another socket until hold is closed.
//
// The reserving socket is bound but never listens. A server that sets
// SO_REUSEADDR, as every Go listener does, can therefore start and stop on the
// port, and connections are refused while no server runs. The socket is bound to
// the wildcard address because BSD lets two sockets use the same port only if
// their addresses differ.
func ReservePort() (addr string, hold io.Closer, err error) {
	syscall.ForkLock.RLock()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fd)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return "", nil, fmt.Errorf("reserving a port: %w", err)
	}
	socket := os.NewFile(uintptr(fd), "reserved port")
	port, err := bindFreePort(fd)
	if err != nil {
		return "", nil, fmt.Errorf("reserving a port: %w", errors.Join(err, socket.Close()))
	}
	return fmt.Sprintf("127.0.0.1:%d", port), socket, nil
}

func bindFreePort(fd int) (int, error) {
	if err := syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1); err != nil {
		return 0, err
	}
	if err := syscall.Bind(fd, &syscall.SockaddrInet4{}); err != nil {
		return 0, err
	}
	bound, err := syscall.Getsockname(fd)
	if err != nil {
		return 0, err
	}
	return bound.(*syscall.SockaddrInet4).Port, nil
}
