package cli

import (
	"syscall"
	"time"
)

// relaxTimers lets the kernel end our sleeps up to a millisecond late. Go's monitor thread wakes
// every 20 µs while a server goes in and out of work, which cost an eighth of an unlock.
// Threads that start later inherit the setting.
func relaxTimers() {
	_, _, _ = syscall.AllThreadsSyscall(syscall.SYS_PRCTL, syscall.PR_SET_TIMERSLACK, uintptr(time.Millisecond), 0) // it only saves time
}
