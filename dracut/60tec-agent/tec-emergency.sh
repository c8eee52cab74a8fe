#!/bin/sh
# Whoever gets the emergency shell has an approved boot's measurements, and must not get its key.

tec-leave-initrd
