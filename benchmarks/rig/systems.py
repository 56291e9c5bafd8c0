"""A shop and two models that answer at once, in a process of their own. Argument: the port."""

import asyncio
import json
import resource
import sys

import httptools

ORDER = {"order_id": "W-7", "amount": "64.50", "status": "delivered", "email": "kim@example.com"}
VERDICT = {"role": "assistant", "content": '{"approve": true, "reason": "It arrived broken."}'}
CHAT = {
    "choices": [{"message": VERDICT, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 70, "completion_tokens": 14},
}
SLOW_SECONDS = 2


def whole(value):
    body = json.dumps(value).encode()
    head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    return head % len(body) + body


FIXED = {"orders": whole(ORDER), "refunds": whole({"refund_id": "r-1"})}
FIXED["quick"] = FIXED["slow"] = whole(CHAT)


class Systems(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.parser, self.body = transport, httptools.HttpRequestParser(self), b""
        self.data_received = self.parser.feed_data

    def on_url(self, url):
        self.path = url.decode().split("/")

    def on_body(self, body):
        self.body += body

    def on_message_complete(self):
        system, body, self.body = self.path[1], self.body, b""
        if system == "count":
            answer = whole({"n": json.loads(body)["n"] + 1})
        elif system == "catalog":
            answer = whole([ORDER | {"order_id": f"W-{n}"} for n in range(int(self.path[2]))])
        else:
            answer = FIXED[system]
        if system == "slow":
            asyncio.get_running_loop().call_later(SLOW_SECONDS, self.transport.write, answer)
        else:
            self.transport.write(answer)


async def serve(port):
    server = await asyncio.get_running_loop().create_server(
        Systems, "127.0.0.1", port, backlog=8192
    )
    await server.serve_forever()


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    asyncio.run(serve(int(sys.argv[1])))
