"""Boots, and then is ready, only while the file named by READY_FILE exists."""
import os
import time


def is_ready():
    return os.path.exists(os.environ["READY_FILE"])


while not is_ready():
    time.sleep(0.01)


def application(environ, start_response):
    body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
    if environ["PATH_INFO"] == "/ready":
        start_response("200 OK" if is_ready() else "503 Service Unavailable", [("Content-Length", "0")])
        return []
    time.sleep(0.005)
    start_response("200 OK", [("Content-Length", str(len(body))), ("X-Master", str(os.getppid()))])
    return [body]
