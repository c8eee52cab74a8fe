#!/bin/sh

[ ! -e /run/test/emergency ] || emergency_shell "The test asked for an emergency."
