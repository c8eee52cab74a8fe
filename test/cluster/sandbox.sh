#!/usr/bin/env bash
# Usage: sandbox.sh WORKDIR COMMAND...
# Runs COMMAND in network, mount, PID, UTS, IPC and cgroup namespaces of its own, and
# in cgroups below the caller's. It has no link to the outside, and can write to no
# file outside WORKDIR. When COMMAND ends, so does all that it started.
# Needs root and cgroup v1.
set -euo pipefail
controllers=(cpu cpuacct cpuset memory devices freezer blkio pids systemd)

outside() {
	local controller parent group
	groups=()
	trap 'for group in "${groups[@]}"; do find "$group" -depth -type d -exec rmdir {} +; done' EXIT
	for controller in "${controllers[@]}"; do
		parent=/sys/fs/cgroup/$controller$(awk -F: -v c="$controller" '$2 ~ "(^|[,=])" c "(,|$)" {print $3}' /proc/self/cgroup)
		group=$parent/tec-node-$$
		[ ! -d "$group" ] || continue # controllers may share a hierarchy
		mkdir "$group"
		groups+=("$group")
		if [ "$controller" = cpuset ]; then
			cat "$parent/cpuset.cpus" >"$group/cpuset.cpus"
			cat "$parent/cpuset.mems" >"$group/cpuset.mems"
		fi
	done
	(
		for group in "${groups[@]}"; do echo $BASHPID >"$group/cgroup.procs"; done
		exec unshare --net --mount --propagation private --uts --ipc --cgroup \
			--pid --fork --kill-child --mount-proc "$0" "$@"
	)
}

inside() {
	local work=$1 dir controller options setting
	shift
	mount -n --bind "$work" "$work"
	for dir in /run /var/lib /var/log; do mount -n -t tmpfs tmpfs $dir; done
	mount -n -o remount,bind,ro /

	# The sysfs of this network namespace, and cgroups whose root is our subtree.
	umount -n -R /sys
	mount -n -t sysfs sysfs /sys
	mount -n -o remount,bind,ro /sys
	mount -n -t tmpfs tmpfs /sys/fs/cgroup
	for controller in "${controllers[@]}"; do
		options=$(awk -F: -v c="$controller" '$2 ~ "(^|[,=])" c "(,|$)" {print $2}' /proc/self/cgroup)
		mkdir "/sys/fs/cgroup/$controller"
		mount -n -t cgroup -o "${options/#name=/none,name=}" cgroup "/sys/fs/cgroup/$controller"
	done

	# Only the network's sysctls belong to a namespace. The kubelet sets six that are
	# the whole host's, so here those are plain files.
	mount -n --bind /proc/sys /proc/sys
	mount -n --bind /proc/sys/net /proc/sys/net
	mount -n -o remount,bind,ro /proc/sys
	mkdir /run/tec-sandbox
	for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
		kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
		cat /proc/sys/$setting >/run/tec-sandbox/${setting##*/}
		mount -n --bind /run/tec-sandbox/${setting##*/} /proc/sys/$setting
	done

	echo "nameserver 127.0.0.1" >/run/resolv.conf
	mount -n --bind /run/resolv.conf /etc/resolv.conf
	mount -n --make-rshared /
	hostname localhost
	ip link set lo up
	mkdir -p "$work/tmp"
	cd "$work"
	# No exec: this shell stays as PID 1, and reaps orphans.
	env -i PATH="$PATH" HOME="$work" TMPDIR="$work/tmp" "$@"
}

if [ "${TEC_SANDBOX:-}" = entering ] && [ $$ = 1 ]; then inside "$@"; else TEC_SANDBOX=entering outside "$@"; fi
