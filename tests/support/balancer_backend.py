"""Runs on a target node. Answers each line and datagram with the node's name and what it was sent."""

import socket
import socketserver
from threading import Thread

PORT = 7000
NAME = socket.gethostname().encode()


class Lines(socketserver.StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            self.wfile.write(NAME + b" " + line)


class Datagrams(socketserver.BaseRequestHandler):
    def handle(self):
        data, server = self.request
        server.sendto(NAME + b" " + data, self.client_address)


if __name__ == "__main__":
    Thread(target=socketserver.UDPServer(("", PORT), Datagrams).serve_forever).start()
    socketserver.ThreadingTCPServer(("", PORT), Lines).serve_forever()
