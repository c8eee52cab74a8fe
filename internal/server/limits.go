package server

import (
	"errors"
	"fmt"

	"github.com/tecoperator/tec-operator/internal/server/httpd"
)

// Limits bound what strangers can take of the servers. Zero means the default.
type Limits struct {
	httpd.Limits
	// Pending bounds the Machines that never had their key, and the keys that wait.
	Pending int
}

// Check refuses limits that make no sense.
func (l Limits) Check() error {
	if min(l.Connections, l.Rate, l.Pending) < 0 {
		return errors.New("--max-connections, --max-rate and --max-pending cannot be negative")
	}
	return nil
}

// Args are the flags that pass the limits on to a server.
func (l Limits) Args(enrols bool) (args []string) {
	add := func(flag string, value int) {
		if value > 0 {
			args = append(args, fmt.Sprint("--", flag, "=", value))
		}
	}
	add("max-connections", l.Connections)
	if add("max-rate", l.Rate); enrols {
		add("max-pending", l.Pending)
	}
	return args
}
