"""Streams a few words, as a language model would. It knows nothing of watchbill.

It has no handler for SIGTERM: `drain` lets its last requests finish before that comes.
"""

import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        if self.path != "/healthz":
            self.send_chunk(f"{os.environ['MODEL']} on {os.environ['WATCHBILL_NODE_ID']}:")
            for word in ("one", "word", "at", "a", "time.\n"):
                time.sleep(0.3)
                self.send_chunk(f" {word}")
        self.send_chunk("")

    def send_chunk(self, text):
        data = text.encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


ThreadingHTTPServer((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
