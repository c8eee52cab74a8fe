package e2e

import (
	"context"
	"fmt"
	"net"
)

// network is the 127.N.0.0/16 that this process has to itself.
var network struct {
	n     int
	claim net.Listener // kept, since the garbage collector would close it
}

// claimNetwork takes the first network that no other package or checkout is testing on.
// The claim is an abstract socket, which the kernel frees however the process ends.
func claimNetwork() (err error) {
	for network.n = 1; network.n < 255; network.n++ {
		network.claim, err = (&net.ListenConfig{}).Listen(context.Background(), "unix", fmt.Sprint("@tec-e2e-127.", network.n))
		if err == nil {
			return nil
		}
	}
	return fmt.Errorf("claiming loopback addresses: %w", err)
}

// loopback is the address of this process's nth test.
func loopback(n int32) string { return fmt.Sprintf("127.%d.%d.%d", network.n, n/250, 1+n%250) }
