"""S3, Vault and Kafka on loopback."""

import json
import os
import signal
import sys
from contextlib import suppress

import httpx

from tests.support.servers import Server, program
from tests.support.waiting import eventually, free_port


class S3(Server):
    """SeaweedFS, with a bucket named `trail`."""

    stop_signal = signal.SIGKILL

    def __init__(self):
        super().__init__()
        credentials = [{"accessKey": "tests", "secretKey": "not-a-secret"}]
        identity = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.variables = {
            "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": "tests",
            "AWS_SECRET_ACCESS_KEY": "not-a-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def command(self):
        options = {"ip": "127.0.0.1", "dir": ".", "s3.config": "s3.json", "s3.port": self.port}
        options |= {"master.peers": "none", "master.telemetry": "false", "s3.port.iceberg": 0}
        options |= {"master.volumeSizeLimitMB": 1000, "volume.max": 30, "volume.minFreeSpace": 0}
        options |= {"s3.localSocket": "s3.sock", "filer.localSocket": "filer.sock"}
        options |= {f"{part}.port": free_port() for part in ("master", "volume", "filer")}
        options |= {f"{x}.port.grpc": free_port() for x in ("master", "volume", "filer", "s3")}
        return [program("weed"), "server", "-s3", *(f"-{k}={v}" for k, v in options.items())]

    def client(self):
        import boto3

        session = boto3.session.Session("tests", "not-a-secret", region_name="us-east-1")
        return session.client("s3", endpoint_url=self.variables["AWS_ENDPOINT_URL_S3"])

    def start(self):
        super().start()
        self.client().create_bucket(Bucket="trail")
        return self


class Vault(Server):
    token = "root-of-the-tests"

    def __init__(self):
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        self.options["env"] = {"HOME": str(self.folder), "PATH": os.environ["PATH"]}

    def command(self):
        options = [f"-dev-listen-address=127.0.0.1:{self.port}", f"-dev-root-token-id={self.token}"]
        return [program("vault"), "server", "-dev", "-dev-no-store-token", *options]

    def is_ready(self):
        return "Development mode should NOT" in (self.folder / "server.log").read_text()

    def post(self, path, **body):
        headers = {"X-Vault-Token": self.token}
        answer = httpx.post(f"{self.url}/v1/{path}", json=body, headers=headers, trust_env=False)
        assert answer.is_success, answer.text
        return answer.json() if answer.content else None


_BROKER = """
import pathlib, signal
from confluent_kafka import Producer
host = Producer({"test.mock.num.brokers": 1})
(broker,) = host.list_topics(timeout=30).brokers.values()
pathlib.Path("draft").write_text(f"{broker.host}:{broker.port}")
pathlib.Path("draft").rename("address")
signal.pause()
"""


class Kafka(Server):
    """librdkafka's own broker, in a process that a test can freeze."""

    stop_signal = signal.SIGKILL

    def command(self):
        return [sys.executable, "-c", _BROKER]

    def is_ready(self):
        with suppress(FileNotFoundError):
            self.address = (self.folder / "address").read_text()
            return True

    def messages(self, topic):
        """All of them so far, as partition, key and value."""
        from confluent_kafka import Consumer, TopicPartition

        options = {"group.id": "tests", "enable.partition.eof": True, "enable.auto.commit": False}
        consumer, found = Consumer({"bootstrap.servers": self.address, **options}), []
        unread = set(consumer.list_topics(topic, 30).topics[topic].partitions)
        consumer.assign([TopicPartition(topic, number, 0) for number in unread])
        while unread:
            message = eventually(lambda: consumer.consume(1, 0.1))[0]
            if message.error():
                unread.discard(message.partition())
            else:
                key, value = message.key().decode(), json.loads(message.value())
                found.append((message.partition(), key, value))
        consumer.close()
        return found
