package kbs

import "time"

// SnapshotPath is where a standby says how fresh it is.
const SnapshotPath = "/snapshot"

// Snapshot is that answer.
type Snapshot struct {
	Time       time.Time `json:"time"`
	AgeSeconds int64     `json:"ageSeconds"`
	Machines   int       `json:"machines"`
	Departed   int       `json:"departed"`
	Following  bool      `json:"following"`
	// Why says why it is not following.
	Why string `json:"why,omitempty"`
}
