//! The AWS SDK's cycle, over inqueue and over two other in-process transports.

use std::hint::black_box;
use std::sync::Arc;

use aws_sdk_sqs::config::http::{HttpRequest, HttpResponse};
use aws_sdk_sqs::config::{BehaviorVersion, Builder, Credentials, Region};
use aws_sdk_sqs::types::{
    DeleteMessageBatchRequestEntry, QueueAttributeName, SendMessageBatchRequestEntry,
};
use aws_sdk_sqs::{Client, Config};
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
use http_body_util::BodyExt;
use inqueue::sqs::{Principal, Sqs};
use rustack_sqs_core::config::SqsConfig;
use rustack_sqs_core::handler::RustackSqsHandler;
use rustack_sqs_core::provider::RustackSqs;
use rustack_sqs_http::dispatch::SqsHandler;
use rustack_sqs_http::router::resolve_operation;
use tokio::sync::OnceCell;

use super::{repeating_async, runtime};
use crate::workloads::{BODY_LEN, Workload, fresh_body};

const QUEUE: &str = "bench";

/// Over inqueue, `batch` messages a call, with `backlog` others queued.
pub fn over_inqueue(batch: usize, backlog: usize) -> Workload {
    cycle(batch, || {
        let sqs = recording_service();
        let queue = sqs.broker().queue(QUEUE).build().unwrap();
        (0..backlog).for_each(|_| _ = queue.send(fresh_body()).unwrap());
        sqs.config()
    })
}

/// Who calls a queue that has a policy.
#[derive(Clone, Copy)]
pub enum Caller {
    Administrator,
    /// A role of another account, so that both policies are read.
    Partner,
}

const QUEUE_POLICY: &str = r#"{"Version": "2012-10-17", "Statement": [
    {"Effect": "Deny", "Principal": "*", "Action": "sqs:*", "Resource": "*",
     "Condition": {"Bool": {"aws:SecureTransport": "false"}}},
    {"Effect": "Allow", "Principal": {"Service": "s3.amazonaws.com"}, "Action": "sqs:SendMessage",
     "Resource": "arn:aws:sqs:us-east-1:123456789012:bench",
     "Condition": {"ArnLike": {"aws:SourceArn": "arn:aws:s3:::uploads"}}},
    {"Effect": "Allow", "Principal": {"AWS": "111122223333"}, "Action": "sqs:*Message",
     "Resource": "arn:aws:sqs:us-east-1:123456789012:bench",
     "Condition": {"ArnLike": {"aws:PrincipalArn": "arn:aws:iam::*:role/partner-*"}}}
]}"#;

const ROLE_POLICY: &str =
    r#"{"Statement": {"Effect": "Allow", "Action": "sqs:*", "Resource": "arn:aws:sqs:*:*:bench"}}"#;

/// Single messages over inqueue, on a queue that has a policy.
pub fn under_policy(caller: Caller) -> Workload {
    let runtime = runtime();
    let (client, url) = runtime.block_on(async {
        let sqs = recording_service();
        let create = sqs.client().create_queue().queue_name(QUEUE);
        create.attributes(QueueAttributeName::Policy, QUEUE_POLICY).send().await.unwrap();
        let role = Principal::role("111122223333", "partner-indexer").unwrap();
        let client = match caller {
            Caller::Administrator => sqs.client(),
            Caller::Partner => sqs.client_as(&role.policy(ROLE_POLICY).unwrap()),
        };
        (client, sqs.queue_url(QUEUE))
    });
    repeating_async(runtime, 1, async move || single_cycle(&client, &url).await)
}

/// Over replies that are already written, with inqueue's configuration: the SDK's own cost.
pub fn over_canned_replies(batch: usize) -> Workload {
    cycle(batch, || canned_config(&Sqs::new()))
}

/// A configuration whose client gets the first reply of `sqs` to each action again and again.
pub fn canned_config(sqs: &Sqs) -> Config {
    let canned = Canned { sqs: sqs.clone(), replies: Default::default() };
    with_transport(sqs.config().to_builder(), canned)
}

/// A service whose history does not reach its limit, and stop recording, during a measurement.
pub fn recording_service() -> Sqs {
    Sqs::builder().history_limit(1_000_000).build().unwrap()
}

/// Over rustack's handler with no socket, and with the configuration that its users have.
pub fn over_rustack(batch: usize) -> Workload {
    cycle(batch, || {
        let config = Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new("us-east-1"))
            .credentials_provider(Credentials::new("test", "test", None, None, "bench"))
            .endpoint_url("http://rustack.invalid");
        let provider = Arc::new(RustackSqs::new(SqsConfig::default()));
        with_transport(config, Rustack(Arc::new(RustackSqsHandler::new(provider))))
    })
}

/// A new service, a client and a queue created through it.
pub fn start_up() -> Workload {
    repeating_async(runtime(), 1, async || _ = black_box(create_queue(&Sqs::new().client()).await))
}

/// A client and its first call, with no service to set up.
pub fn canned_start_up() -> Workload {
    let config = canned_config(&Sqs::new());
    repeating_async(runtime(), 1, async move || {
        black_box(create_queue(&Client::from_conf(config.clone())).await);
    })
}

/// An SNS publish to three queues whose policies are checked. They are purged now and then.
pub fn publish(is_canned: bool) -> Workload {
    const POLICY: &str = r#"{"Statement": {"Effect": "Allow", "Action": "sqs:SendMessage",
        "Principal": {"Service": "sns.amazonaws.com"}, "Resource": "*"}}"#;
    let (runtime, sqs) = (runtime(), recording_service());
    let queues = ["a", "b", "c"].map(|name| sqs.create_queue(name, [("Policy", POLICY)]).unwrap());
    let mut config = aws_sdk_sns::config::Builder::from(&sqs.sdk_config());
    let topic = runtime.block_on(async {
        let sns = aws_sdk_sns::Client::from_conf(config.clone().build());
        let topic = sns.create_topic().name("bench").send().await.unwrap().topic_arn;
        for queue in &queues {
            let subscribe = sns.subscribe().set_topic_arn(topic.clone()).protocol("sqs");
            subscribe.endpoint(sqs.queue_arn(queue.name())).send().await.unwrap();
        }
        topic
    });
    if is_canned {
        let transport = SharedHttpConnector::new(CannedPublish { sqs, reply: Arc::default() });
        config = config.http_client(http_client_fn(move |_, _| transport.clone()));
    }
    let (sns, mut serials) = (aws_sdk_sns::Client::from_conf(config.build()), 0u64..);
    repeating_async(runtime, 1, async move || {
        let publish = sns.publish().set_topic_arn(topic.clone());
        publish.message("x".repeat(BODY_LEN)).send().await.unwrap();
        if serials.next().unwrap().is_multiple_of(1_000) {
            queues.iter().for_each(|queue| queue.purge().unwrap());
        }
    })
}

/// Repeats inqueue's first reply.
#[derive(Clone, Debug)]
struct CannedPublish {
    sqs: Sqs,
    reply: Arc<OnceCell<http::Response<Bytes>>>,
}

impl HttpConnector for CannedPublish {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let Self { sqs, reply } = self.clone();
        HttpConnectorFuture::new(async move {
            let reply = reply.get_or_init(|| sqs.handle(plain(request))).await;
            Ok(HttpResponse::try_from(reply.clone().map(SdkBody::from)).unwrap())
        })
    }
}

async fn create_queue(client: &Client) -> String {
    client.create_queue().queue_name(QUEUE).send().await.unwrap().queue_url.unwrap()
}

fn cycle(batch: usize, config: impl FnOnce() -> Config) -> Workload {
    let runtime = runtime();
    let client = runtime.block_on(async { Client::from_conf(config()) });
    let url = runtime.block_on(create_queue(&client));
    repeating_async(runtime, batch, async move || match batch {
        1 => single_cycle(&client, &url).await,
        _ => batch_cycle(&client, &url, batch).await,
    })
}

async fn single_cycle(client: &Client, url: &str) {
    client.send_message().queue_url(url).message_body("x".repeat(BODY_LEN)).send().await.unwrap();
    let received = client.receive_message().queue_url(url).send().await.unwrap();
    let receipt = received.messages.unwrap().remove(0).receipt_handle;
    client.delete_message().queue_url(url).set_receipt_handle(receipt).send().await.unwrap();
}

async fn batch_cycle(client: &Client, url: &str, batch: usize) {
    let send = (0..batch).fold(client.send_message_batch().queue_url(url), |call, id| {
        let entry = SendMessageBatchRequestEntry::builder().id(id.to_string());
        call.entries(entry.message_body("x".repeat(BODY_LEN)).build().unwrap())
    });
    send.send().await.unwrap();
    let receive = client.receive_message().queue_url(url).max_number_of_messages(batch as i32);
    let messages = receive.send().await.unwrap().messages.unwrap().into_iter().enumerate();
    let delete =
        messages.fold(client.delete_message_batch().queue_url(url), |call, (id, message)| {
            let entry = DeleteMessageBatchRequestEntry::builder().id(id.to_string());
            call.entries(entry.set_receipt_handle(message.receipt_handle).build().unwrap())
        });
    assert_eq!(delete.send().await.unwrap().successful.len(), batch);
}

fn with_transport(config: Builder, transport: impl HttpConnector + 'static) -> Config {
    let transport = SharedHttpConnector::new(transport);
    config.http_client(http_client_fn(move |_, _| transport.clone())).build()
}

fn plain(request: HttpRequest) -> http::Request<Bytes> {
    request.try_into_http1x().unwrap().map(|body| Bytes::copy_from_slice(body.bytes().unwrap()))
}

/// Repeats inqueue's first reply to each action.
#[derive(Clone, Debug)]
struct Canned {
    sqs: Sqs,
    /// To a creation, a delete, a receive and a send.
    replies: Arc<[OnceCell<http::Response<Bytes>>; 4]>,
}

impl HttpConnector for Canned {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let Self { sqs, replies } = self.clone();
        HttpConnectorFuture::new(async move {
            let action = &request.headers().get("x-amz-target").unwrap()["AmazonSQS.".len()..];
            let reply = &replies["CDRS".find(&action[..1]).unwrap()];
            let reply = reply.get_or_init(|| sqs.handle(plain(request))).await;
            Ok(HttpResponse::try_from(reply.clone().map(SdkBody::from)).unwrap())
        })
    }
}

#[derive(Debug)]
struct Rustack(Arc<RustackSqsHandler>);

impl HttpConnector for Rustack {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let (head, body) = plain(request).into_parts();
        let reply = self.0.handle_operation(resolve_operation(&head.headers).unwrap(), body);
        HttpConnectorFuture::new(async move {
            let (head, body) = reply.await.unwrap().into_parts();
            let body = SdkBody::from(body.collect().await.unwrap().to_bytes());
            Ok(HttpResponse::try_from(http::Response::from_parts(head, body)).unwrap())
        })
    }
}
