"""Drives the `serve` example with boto3.

Usage: python test_serve.py PATH_OF_THE_BUILT_EXAMPLE PROTOCOL

PROTOCOL is the one that the installed boto3 is expected to speak: json or query.
"""

import json
import os
import socket
import subprocess
import sys
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

# Nothing of the user's own AWS set-up may take part.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
)

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

SERVER = sys.argv.pop(1)
PROTOCOL = sys.argv.pop(1)


class Serve(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        server = subprocess.Popen([SERVER, "0"], stdout=subprocess.PIPE, text=True)
        cls.addClassCleanup(server.communicate)
        cls.addClassCleanup(server.terminate)
        cls.endpoint = server.stdout.readline().strip()
        assert cls.endpoint.startswith("http://127.0.0.1:"), cls.endpoint
        cls.sqs = cls.client("sqs")

    @classmethod
    def client(cls, service):
        return boto3.client(
            service,
            endpoint_url=cls.endpoint,
            region_name="us-east-1",
            aws_access_key_id="test",
            aws_secret_access_key="test",
            config=Config(proxies={}, retries={"total_max_attempts": 1}),
        )

    def create(self, name, **attributes):
        return self.sqs.create_queue(QueueName=name, Attributes=attributes)["QueueUrl"]

    def receive(self, url, **options):
        return self.sqs.receive_message(QueueUrl=url, **options).get("Messages", [])

    def test_the_client_speaks_the_expected_protocol(self):
        content_type = self.sqs.list_queues()["ResponseMetadata"]["HTTPHeaders"]["content-type"]
        self.assertEqual(content_type, {"json": "application/x-amz-json-1.0", "query": "text/xml"}[PROTOCOL])

    def test_queues_are_listed_in_pages_and_deleted(self):
        urls = [self.create(f"listed-{number}") for number in range(3)]
        pages = self.sqs.get_paginator("list_queues").paginate(
            QueueNamePrefix="listed-", PaginationConfig={"PageSize": 2}
        )
        self.assertEqual([page["QueueUrls"] for page in pages], [urls[:2], urls[2:]])
        for url in urls:
            self.sqs.delete_queue(QueueUrl=url)
        self.assertNotIn("QueueUrls", self.sqs.list_queues(QueueNamePrefix="listed-"))

    def test_tags_attributes_and_permissions_read_back(self):
        url = self.sqs.create_queue(QueueName="described", tags={"a": "1", "b": "2"})["QueueUrl"]
        self.sqs.tag_queue(QueueUrl=url, Tags={"c d": ""})
        self.sqs.untag_queue(QueueUrl=url, TagKeys=["b"])
        self.assertEqual(self.sqs.list_queue_tags(QueueUrl=url)["Tags"], {"a": "1", "c d": ""})

        self.sqs.set_queue_attributes(QueueUrl=url, Attributes={"DelaySeconds": "5"})
        self.sqs.add_permission(QueueUrl=url, Label="l", AWSAccountIds=["111122223333"], Actions=["SendMessage"])
        read = lambda: self.sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["DelaySeconds", "Policy"])
        self.assertEqual(json.loads(read()["Attributes"]["Policy"])["Statement"][0]["Sid"], "l")
        self.sqs.remove_permission(QueueUrl=url, Label="l")
        self.assertEqual(read()["Attributes"], {"DelaySeconds": "5"})

    def test_batch_entries_succeed_and_fail_individually(self):
        url = self.create("settled")
        self.sqs.send_message(QueueUrl=url, MessageBody="m")
        receipt = self.receive(url)[0]["ReceiptHandle"]
        self.sqs.change_message_visibility(QueueUrl=url, ReceiptHandle=receipt, VisibilityTimeout=60)
        entries = [{"Id": "good", "ReceiptHandle": receipt}, {"Id": "bad", "ReceiptHandle": "<&>"}]
        extensions = [{**entry, "VisibilityTimeout": 90} for entry in entries]
        for result in [
            self.sqs.change_message_visibility_batch(QueueUrl=url, Entries=extensions),
            self.sqs.delete_message_batch(QueueUrl=url, Entries=entries),
        ]:
            [failed] = result["Failed"]
            self.assertEqual((result["Successful"], failed["SenderFault"]), ([{"Id": "good"}], True))
            self.assertIn('"<&>"', failed["Message"])
        with self.assertRaises(self.sqs.exceptions.EmptyBatchRequest):
            self.sqs.delete_message_batch(QueueUrl=url, Entries=[])

    def test_a_purge_empties_the_queue(self):
        url = self.create("purged")
        self.sqs.send_message(QueueUrl=url, MessageBody="m")
        self.sqs.purge_queue(QueueUrl=url)
        self.assertEqual(self.receive(url), [])

    def test_a_message_makes_a_round_trip(self):
        url = self.create("round-trip")
        self.assertEqual(url, f"{self.endpoint}/123456789012/round-trip")
        attributes = {"image": {"DataType": "Binary.png", "BinaryValue": b"\x00\xff"}}
        body = " caf\u00e9 \U0001f408 <a b=\"c\">&amp; ]]> 1+1=100%\r\n\t"
        sent = self.sqs.send_message(QueueUrl=url, MessageBody=body, MessageAttributes=attributes)

        [message] = self.receive(url, MessageAttributeNames=["All"])
        self.assertEqual(message["MessageId"], sent["MessageId"])
        self.assertEqual((message["Body"], message["MessageAttributes"]), (body, attributes))
        self.sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])

    def test_a_fifo_batch_keeps_its_order_and_drops_repeats(self):
        url = self.create("orders.fifo", FifoQueue="true", ContentBasedDeduplication="true")
        entries = [
            {"Id": str(number), "MessageBody": body, "MessageGroupId": "g"}
            for number, body in enumerate("abac")
        ]
        self.assertEqual(len(self.sqs.send_message_batch(QueueUrl=url, Entries=entries)["Successful"]), 4)
        self.assertEqual([m["Body"] for m in self.receive(url, MaxNumberOfMessages=10)], list("abc"))

    def test_errors_have_their_class_and_their_code(self):
        with self.assertRaises(self.sqs.exceptions.QueueDoesNotExist) as caught:
            self.sqs.get_queue_url(QueueName="absent")
        code = caught.exception.response["Error"]["Code"]
        self.assertEqual(code, "AWS.SimpleQueueService.NonExistentQueue")

    def test_an_oversized_request_is_refused(self):
        with self.assertRaisesRegex(ClientError, "too large"):
            self.sqs.send_message(QueueUrl=self.create("large"), MessageBody="x" * (20 << 20))

    def test_an_oversized_request_is_refused_before_its_end(self):
        with socket.create_connection(("127.0.0.1", urlsplit(self.endpoint).port), 10) as client:
            client.sendall(
                b"POST / HTTP/1.1\r\nHost: 127.0.0.1\r\nX-Amz-Target: AmazonSQS.SendMessage\r\n"
                b"Content-Type: application/x-amz-json-1.0\r\n"
                b"Content-Length: 10000000000\r\n\r\n" + b" " * (9 << 20)
            )
            self.assertEqual(client.recv(12), b"HTTP/1.1 413")

    def test_a_dead_letter_is_redriven(self):
        failed = self.create("failed")
        arn = self.sqs.get_queue_attributes(QueueUrl=failed, AttributeNames=["All"])["Attributes"]["QueueArn"]
        policy = json.dumps({"deadLetterTargetArn": arn, "maxReceiveCount": "1"})
        url = self.create("source", RedrivePolicy=policy, VisibilityTimeout="0")
        self.sqs.send_message(QueueUrl=url, MessageBody="m")
        self.assertEqual([len(self.receive(url)) for _ in range(2)], [1, 0])
        self.assertEqual(self.sqs.list_dead_letter_source_queues(QueueUrl=failed)["queueUrls"], [url])

        task = self.sqs.start_message_move_task(SourceArn=arn, MaxNumberOfMessagesPerSecond=5)
        self.assertEqual(self.receive(url, WaitTimeSeconds=20)[0]["Body"], "m")
        [listed] = self.sqs.list_message_move_tasks(SourceArn=arn)["Results"]
        self.assertEqual((listed["Status"], listed["ApproximateNumberOfMessagesMoved"]), ("COMPLETED", 1))
        with self.assertRaisesRegex(ClientError, "Only active tasks"):
            self.sqs.cancel_message_move_task(TaskHandle=task["TaskHandle"])

    def test_a_send_wakes_a_long_poll(self):
        url = self.create("polled")
        with ThreadPoolExecutor() as pool:
            poll = pool.submit(self.receive, url, WaitTimeSeconds=20)
            time.sleep(0.2)
            self.sqs.send_message(QueueUrl=url, MessageBody="m")
            self.assertEqual(poll.result()[0]["Body"], "m")

    def test_a_client_that_hangs_up_takes_no_message(self):
        url = self.create("abandoned")
        body = json.dumps({"QueueUrl": url, "WaitTimeSeconds": 20})
        with socket.create_connection(("127.0.0.1", urlsplit(self.endpoint).port), 10) as client:
            client.sendall(
                "POST / HTTP/1.1\r\nHost: 127.0.0.1\r\nX-Amz-Target: AmazonSQS.ReceiveMessage\r\n"
                "Content-Type: application/x-amz-json-1.0\r\n"
                f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
            )
            time.sleep(0.2)
            client.shutdown(socket.SHUT_WR)
            # The server closes its side once it has noticed.
            self.assertEqual(client.recv(1), b"")

        self.sqs.send_message(QueueUrl=url, MessageBody="m")
        [message] = self.receive(url, AttributeNames=["All"])
        self.assertEqual(message["Attributes"]["ApproximateReceiveCount"], "1")

    def test_an_sns_topic_feeds_the_queues_that_allow_it(self):
        sns = self.client("sns")
        topic = sns.create_topic(Name="orders", Tags=[{"Key": "a", "Value": "1"}])["TopicArn"]
        self.assertEqual(sns.list_tags_for_resource(ResourceArn=topic)["Tags"], [{"Key": "a", "Value": "1"}])
        allow = {"Effect": "Allow", "Principal": {"Service": "sns.amazonaws.com"}, "Action": "sqs:SendMessage", "Resource": "*"}
        policy = json.dumps({"Statement": [allow]})

        def subscribe(url, **attributes):
            arn = self.sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
            sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=arn, Attributes=attributes)
            return url

        wrapped = subscribe(self.create("wrapped", Policy=policy))
        raw = subscribe(self.create("raw", Policy=policy), RawMessageDelivery="true", FilterPolicy='{"n": [2]}')
        denied = subscribe(self.create("denied"))
        self.assertEqual(len(sns.list_subscriptions_by_topic(TopicArn=topic)["Subscriptions"]), 3)

        published = sns.publish(TopicArn=topic, Message="<first> & \r")
        envelope = json.loads(self.receive(wrapped)[0]["Body"])
        self.assertEqual((envelope["MessageId"], envelope["Message"]), (published["MessageId"], "<first> & \r"))

        two = {"n": {"DataType": "Number", "StringValue": "2"}}
        entries = [{"Id": "1", "Message": "second", "MessageAttributes": two}, {"Id": "2", "Message": ""}]
        batch = sns.publish_batch(TopicArn=topic, PublishBatchRequestEntries=entries)
        self.assertEqual([entry["Id"] for entry in batch["Failed"]], ["2"])
        self.assertEqual([message["Body"] for message in self.receive(raw, MaxNumberOfMessages=10)], ["second"])
        self.assertEqual(self.receive(denied), [])

        sns.delete_topic(TopicArn=topic)
        with self.assertRaises(sns.exceptions.NotFoundException):
            sns.publish(TopicArn=topic, Message="third")


if __name__ == "__main__":
    unittest.main()
