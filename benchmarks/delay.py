"""A relay on loopback that gives each connection a round trip of 50 ms.

Usage: python -m benchmarks.delay ADDRESS...   Port 2223 of each leads to its port 2222.
"""

import asyncio
import sys

from lab.hosts import PORT

SLOW_PORT = PORT + 1
ONE_WAY_SECONDS = 0.025


async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    loop = asyncio.get_running_loop()
    try:
        while data := await reader.read(1 << 16):
            loop.call_later(ONE_WAY_SECONDS, writer.write, data)
    except ConnectionError:
        pass
    loop.call_later(2 * ONE_WAY_SECONDS, writer.close)


async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    await asyncio.sleep(2 * ONE_WAY_SECONDS)  # TCP's own handshake.
    far_reader, far_writer = await asyncio.open_connection(writer.get_extra_info("sockname")[0], PORT)
    await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))


async def main() -> None:
    server = await asyncio.start_server(relay, sys.argv[1:], SLOW_PORT)
    print("ready", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
