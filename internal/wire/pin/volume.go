package pin

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

const (
	// VolumeParameter carries each Volume in the URL of a node's config.
	VolumeParameter = "volume"
	// LabelPrefix sets a LUKS2 header's label apart from that of the file system inside.
	LabelPrefix = "luks-"
	// NoFormat leaves a volume's content to someone else.
	NoFormat = "none"

	maxVolumes = 16
)

// Volume is a device to encrypt.
type Volume struct {
	// Name is that of the open volume, and the label of its file system.
	Name, Device, Format string
}

// DefaultVolume is Fedora CoreOS's root partition.
var DefaultVolume = Volume{"root", "/dev/disk/by-partlabel/root", "ext4"}

func (v Volume) String() string { return v.Name + "=" + v.Device + "," + v.Format }

const maxDevicePath = 256

// The name must fit an XFS label.
var volumeForm = regexp.MustCompile(`^([a-z][a-z0-9_-]{0,11})=(/[^\s,\pC]+)(?:,(ext4|xfs|btrfs|none))?$`)

// ParseVolumes reads each NAME=DEVICE[,FORMAT]. With none it gives the default.
func ParseVolumes(typed []string) (volumes []Volume, _ error) {
	if len(typed) == 0 {
		return []Volume{DefaultVolume}, nil
	} else if len(typed) > maxVolumes {
		return nil, fmt.Errorf("there are %d volumes; the limit is %d", len(typed), maxVolumes)
	}
	for _, one := range typed {
		part := volumeForm.FindStringSubmatch(strings.TrimSpace(one))
		if part == nil || len(part[2]) > maxDevicePath || path.Clean(part[2]) != part[2] {
			return nil, fmt.Errorf("the volume %.100q is not NAME=DEVICE[,FORMAT]: a lower-case name of up to 12 characters, "+
				"a plain absolute path, and ext4, xfs, btrfs or none", one)
		}
		v := Volume{part[1], part[2], cmp.Or(part[3], DefaultVolume.Format)}
		if slices.ContainsFunc(volumes, func(other Volume) bool { return other.Name == v.Name || other.Device == v.Device }) {
			return nil, fmt.Errorf("the volume %s has the name or the device of another", v)
		}
		volumes = append(volumes, v)
	}
	return volumes, nil
}
