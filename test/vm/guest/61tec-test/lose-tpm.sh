#!/bin/sh

[ ! -e /run/test/lose-tpm ] || rm /dev/tpmrm0
