"""Runs on a node: relays UDP from a loopback port to another node, as late as from another continent.

The kernel here may have no netem. Usage: slow_link.py PORT HOST HOST_PORT
"""

import asyncio
import sys

DELAY = 0.03  # each way


class Relay(asyncio.DatagramProtocol):
    def __init__(self, far):
        self.far, self.near = far, None

    def connection_made(self, transport):
        self.transport = transport

    def datagram_received(self, data, source):
        if source != self.far:
            self.near = source
        target = self.near if source == self.far else self.far
        asyncio.get_running_loop().call_later(DELAY, self.transport.sendto, data, target)


async def main(port, host, host_port):
    loop = asyncio.get_running_loop()
    await loop.create_datagram_endpoint(lambda: Relay((host, int(host_port))), ("0.0.0.0", int(port)))
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
