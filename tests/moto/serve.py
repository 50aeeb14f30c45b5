"""Serves moto's SQS on a free port of 127.0.0.1, and prints the port when it is ready."""

import contextlib
import io
import logging
import threading

from moto.server import create_backend_app
from werkzeug.serving import make_server

sqs = create_backend_app("sqs")
fifo_lock = threading.Lock()


def app(environ, start_response):
    """Takes calls on FIFO queues in turn: moto has no lock, and could deliver a group twice."""
    body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
    environ["wsgi.input"] = io.BytesIO(body)
    with fifo_lock if b".fifo" in body else contextlib.nullcontext():
        return sqs(environ, start_response)


logging.getLogger("werkzeug").setLevel(logging.ERROR)
server = make_server("127.0.0.1", 0, app, threaded=True)
print(server.server_port, flush=True)
server.serve_forever()
