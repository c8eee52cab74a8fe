#!/usr/bin/env bash
# qemu.sh DISK: boots a disk under QEMU, with its console on this terminal. Its TPM and its firmware's variables
# are kept beside the disk. At 10.0.2.100 it finds this machine's loopback ports in PORTS, and it reaches nothing else.
set -euo pipefail
disk=$(realpath "$1") ovmf=/usr/share/OVMF
mkdir -p "$disk.vm"
cd "$disk.vm"
[[ -e vars.fd ]] || cp $ovmf/OVMF_VARS_4M.fd vars.fd # no keys, so systemd-boot enrols those on the disk
[[ -e uuid ]] || cat /proc/sys/kernel/random/uuid >uuid

network=user,id=net,restrict=on,ipv6=off
for port in $(tr , ' ' <<<"${PORTS:-8080,8000,8001}"); do
	network+=",guestfwd=tcp:10.0.2.100:$port-cmd:socat -lf/dev/null - TCP:127.0.0.1:$port"
done
swtpm socket --tpm2 --tpmstate dir="$PWD" --ctrl type=unixio,path=tpm.sock --daemon --terminate
exec qemu-system-x86_64 -machine q35,smm=on -global driver=cfi.pflash01,property=secure,value=on \
	-accel "${ACCEL:-tcg}" -cpu qemu64,-cx16 -m 2048 -uuid "$(<uuid)" -nodefaults -display none -serial mon:stdio -device virtio-rng-pci \
	-drive if=pflash,format=raw,readonly=on,file=$ovmf/OVMF_CODE_4M.secboot.fd -drive if=pflash,format=raw,file=vars.fd \
	-chardev socket,id=tpm,path=tpm.sock -tpmdev emulator,id=tpm,chardev=tpm -device tpm-tis,tpmdev=tpm \
	-drive "if=virtio,format=raw,file=${disk//,/,,}" -netdev "$network" -device virtio-net-pci,netdev=net,romfile=
