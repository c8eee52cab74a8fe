package harness

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"sync/atomic"
)

// Linux gives ports from 32768 up to outgoing connections, and so could take one of those
// between our look and its use. Kubernetes' node ports start at 30000.
const firstPort, portCount = 10000, 20000

var (
	portOffset = rand.Int32N(portCount)
	portsTried atomic.Int32
)

// FreePorts finds unused TCP ports on a loopback address. It comes back to a port only
// after it has tried all the others.
func FreePorts(host string, n int) (ports []int32, err error) {
	for range portCount {
		if len(ports) == n {
			return ports, nil
		}
		port := firstPort + (portOffset+portsTried.Add(1))%portCount
		var l net.Listener
		if l, err = (&net.ListenConfig{}).Listen(context.Background(), "tcp", Address(host, port)); err == nil && l.Close() == nil {
			ports = append(ports, port)
		}
	}
	return nil, fmt.Errorf("finding a free port: %w", err)
}
