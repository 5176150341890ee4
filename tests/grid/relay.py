"""The two ends of a declared port, for relay.rs. The server answers with a digest of what it read."""

import hashlib
import os
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def address(port):
    return "127.0.0.1", int(os.environ["DOWNBEAT_PORT_" + port.upper()])


def serve(port, connections):
    """Echoes until the half-close, and then adds the digest."""

    def echo(peer):
        with peer:
            digest = hashlib.sha256()
            while data := peer.recv(1 << 20):
                digest.update(data)
                peer.sendall(data)
            peer.sendall(digest.digest())

    server = socket.create_server(address(port), backlog=1024)
    for _ in range(int(connections)):
        threading.Thread(target=echo, args=[server.accept()[0]]).start()


def call(port, connections, kib):
    """Opens all the connections at once, and checks every byte that comes back."""

    def exchange(peer):
        sent, heard = hashlib.sha256(), hashlib.sha256()

        def send():
            for left in range(int(kib), 0, -256):
                block = os.urandom(min(left, 256) << 10)
                sent.update(block)
                peer.sendall(block)
            peer.shutdown(socket.SHUT_WR)

        threading.Thread(target=send).start()
        with peer, peer.makefile("rb") as answer:
            for left in range(int(kib), 0, -256):
                heard.update(answer.read(min(left, 256) << 10))
            assert answer.read() == heard.digest() == sent.digest()

    peers = [socket.create_connection(address(port)) for _ in range(int(connections))]
    with ThreadPoolExecutor(len(peers)) as pool:
        print(port, len(list(pool.map(exchange, peers))), "intact")


def pour(port, mib):
    """Exits without waiting for the reader."""
    peer = socket.create_connection(address(port))
    peer.recv(1)
    block = bytes(1 << 20)
    for _ in range(int(mib)):
        peer.sendall(block)


def slip(port, agent):
    """Writes and closes while the agent is stopped, until the kernel forgets whose socket it was."""
    os.kill(int(agent), signal.SIGSTOP)
    while "T (stopped)" not in Path(f"/proc/{agent}/status").read_text():
        time.sleep(0.01)
    with socket.create_connection(address(port)) as peer:
        peer.sendall(b"word")
        closing = f":{peer.getsockname()[1]:04X} 0100007F:{address(port)[1]:04X} 04 "
    # A listing of sockets can miss one while others come and go.
    while any(closing in Path("/proc/net/tcp").read_text() for _ in range(3)):
        time.sleep(0.01)
    os.kill(int(agent), signal.SIGCONT)


def drink(port):
    peer = socket.create_server(address(port)).accept()[0]
    peer.sendall(b".")
    began, total, buffer = time.monotonic(), 0, bytearray(1 << 20)
    while count := peer.recv_into(buffer):
        total += count
    print(total, "bytes in", time.monotonic() - began, "s")


globals()[sys.argv[1]](*sys.argv[2:])
