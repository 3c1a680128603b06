package testservers

import (
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

const loopback = "127.0.0.1"

// reserved keeps the UDP twin of each port handed out, as a lock that other
// test processes see and that ends with this one.
var reserved struct {
	sync.Mutex
	twins []net.PacketConn
}

// FreePort reserves a loopback TCP port for the life of this process. The port
// is below the range used for outgoing connections, so it is still free when a
// killed server comes back.
func FreePort() (port int, err error) {
	for range 100 {
		port = 12000 + rand.IntN(20000)
		if err = reserve(Addr(port)); err == nil {
			return port, nil
		}
	}
	return 0, err
}

func reserve(addr string) error {
	twin, err := net.ListenPacket("udp", addr)
	if err != nil {
		return err
	}
	reserved.Lock()
	reserved.twins = append(reserved.twins, twin)
	reserved.Unlock()
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	return listener.Close()
}

// Addr returns the loopback address of a port.
func Addr(port int) string { return net.JoinHostPort(loopback, strconv.Itoa(port)) }
