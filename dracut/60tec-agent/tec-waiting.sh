#!/bin/sh
# dracut gives up on the root after a few minutes. That count starts again for as long as the agent is asking.

if [ -e /etc/tec-agent-initrd/waiting ]; then
	rm -f /etc/tec-agent-initrd/waiting
	main_loop=0
fi
