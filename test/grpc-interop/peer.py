"""The interoperability cases' server and client on grpcio: `peer.py serve PORT`, or `peer.py ADDRESS` with calls on stdin."""
import json
import queue
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc

INITIAL = "x-grpc-test-echo-initial"
TRAILING = "x-grpc-test-echo-trailing-bin"
CODES = {code.value[0]: code for code in grpc.StatusCode}


def encode(message):
    return json.dumps(message).encode() if message else b""


def decode(data):
    return json.loads(data or "{}")


def only(name, metadata):
    return [(key, value) for key, value in metadata or () if key == name]


def duplex(requests, context):
    asked = context.invocation_metadata()
    context.set_trailing_metadata(only(TRAILING, asked))
    if only(INITIAL, asked):
        context.send_initial_metadata(only(INITIAL, asked))
    for request in requests:
        if "code" in request:
            context.abort(CODES[request["code"]], request["details"])
        if request.get("compress"):
            context.set_compression(grpc.Compression.Gzip)
        for size in request.get("sizes", []):
            yield {"payload": "0" * size}


def total(requests, _):
    return {"total": sum(len(request["payload"]) for request in requests)}


def serve(port):
    methods = {
        "EmptyCall": (grpc.unary_unary_rpc_method_handler, lambda request, context: {}),
        "UnaryCall": (grpc.unary_unary_rpc_method_handler, lambda request, context: next(duplex([request], context))),
        "StreamingInputCall": (grpc.stream_unary_rpc_method_handler, total),
        "StreamingOutputCall": (grpc.unary_stream_rpc_method_handler, lambda request, context: duplex([request], context)),
        "FullDuplexCall": (grpc.stream_stream_rpc_method_handler, duplex),
    }
    handlers = {name: kind(handler, decode, encode) for name, (kind, handler) in methods.items()}
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("grpc.testing.TestService", handlers)])
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    print("listening", flush=True)
    server.wait_for_termination()


def run(channel, path, requests, metadata={}, inTurn=False, cancel=False, compress=False, timeoutMs=None):
    outbox = queue.Queue()
    call = channel.stream_stream(path, encode, decode)(
        iter(outbox.get, None),
        timeout=timeoutMs and timeoutMs / 1000,
        metadata=[(key, bytes.fromhex(value) if key == TRAILING else value) for key, value in metadata.items()],
        compression=grpc.Compression.Gzip if compress else None,
    )
    responses = []
    try:
        for request in requests:
            outbox.put(request)
            if inTurn:
                responses.append(next(call))
        if cancel:
            call.cancel()
        outbox.put(None)
        responses.extend(call)
    except grpc.RpcError:
        outbox.put(None)
    echoed = only(INITIAL, call.initial_metadata()) + [(key, value.hex()) for key, value in only(TRAILING, call.trailing_metadata())]
    return {
        "code": call.code().value[0],
        "details": call.details(),
        "sizes": [response.get("total", len(response.get("payload", ""))) for response in responses],
        "metadata": dict(echoed),
    }


if sys.argv[1] == "serve":
    serve(sys.argv[2])
else:
    with grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)]) as channel:
        json.dump([run(channel, **call) for call in json.load(sys.stdin)], sys.stdout)
