//! Faults of the client and of the network between it and the server.

use super::*;
use aws_sdk_sqs::config::http::{HttpRequest, HttpResponse};
use aws_sdk_sqs::config::{BehaviorVersion, Credentials, HttpClient, Region};
use aws_sdk_sqs::error::ConnectorError;
use aws_sdk_sqs::{Client, Config};
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::{fmt, thread};
use tokio::runtime::Handle;

type Intercept = dyn Fn(HttpRequest, &SharedHttpConnector) -> HttpConnectorFuture + Send + Sync;

struct Proxy(Arc<Intercept>, SharedHttpConnector);

impl HttpConnector for Proxy {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        (self.0)(request, &self.1)
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Proxy")
    }
}

/// A client that does not retry, and whose requests pass through `intercept` on their way to `sqs`.
fn client_through(sqs: &Sqs, intercept: Arc<Intercept>) -> Client {
    let server = sqs.config().http_client().unwrap();
    let transport = http_client_fn(move |settings, components| {
        SharedHttpConnector::new(Proxy(
            intercept.clone(),
            server.http_connector(settings, components),
        ))
    });
    let config = sqs.config().to_builder().http_client(transport);
    Client::from_conf(config.retry_config(RetryConfig::disabled()).build())
}

/// The queue `name`, with the first call of `action` handled by `fault`.
fn with_fault(
    sqs: &Sqs,
    name: &str,
    action: Action,
    fault: impl Fn(HttpConnectorFuture) -> HttpConnectorFuture + Send + Sync + 'static,
) -> RemoteQueue {
    let (target, done) = (format!("AmazonSQS.{action:?}"), AtomicBool::new(false));
    let intercept = move |request: HttpRequest, server: &SharedHttpConnector| {
        let matches = request.headers().get("x-amz-target") == Some(&target);
        let call = server.call(request);
        if matches && !done.swap(true, Relaxed) { fault(call) } else { call }
    };
    RemoteQueue::new(client_through(sqs, Arc::new(intercept)), sqs.queue_url(name))
}

/// The server carries out the call, but its response never arrives.
fn no_response(call: HttpConnectorFuture) -> HttpConnectorFuture {
    HttpConnectorFuture::new(async {
        call.await?;
        pending().await
    })
}

fn refusal(code: &str) -> HttpConnectorFuture {
    let body = format!(r#"{{"__type": "{code}", "message": "refused"}}"#);
    HttpConnectorFuture::ready(Ok(HttpResponse::new(400.try_into().unwrap(), body.into())))
}

#[test]
fn dropping_a_queue_does_not_break_a_shared_clients_connections() {
    let Server { sqs, local, .. } = Server::with(0);
    // Like a pooled connection, it runs on the runtime of the first request.
    let owner = OnceLock::new();
    let pooled = move |request, server: &SharedHttpConnector| {
        let call = owner.get_or_init(Handle::current).spawn(server.call(request));
        HttpConnectorFuture::new(async { call.await.map_err(|e| ConnectorError::io(e.into()))? })
    };
    let client = client_through(&sqs, Arc::new(pooled));
    let send = || RemoteQueue::new(client.clone(), sqs.queue_url("jobs")).send("job").unwrap();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..25).for_each(|_| _ = send()));
        }
    });
    assert_eq!(local.stats().visible, 100);
}

#[tokio::test(start_paused = true)]
async fn a_call_with_no_response_delays_no_other_call() {
    for action in [Action::DeleteMessageBatch, Action::ChangeMessageVisibilityBatch] {
        let Server { sqs, local, .. } = Server::with(4);
        let worker = Worker::builder(with_fault(&sqs, "jobs", action, no_response));
        let worker =
            worker.concurrency(5).visibility_timeout(secs(10)).spawn_async(|job| async move {
                sleep(secs(if text(&job) == "0" { 2 } else { 40 })).await;
                Ok(job.check()?)
            });
        assert!(local.wait_drained_async(secs(45)).await);
        let report = worker.unwrap().shutdown_async(HOUR).await;
        assert_eq!((local.stats().received, report.lost, report.queue_errors), (4, 0, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_heartbeat_does_not_undo_a_backoff() {
    let Server { sqs, local, .. } = Server::with(1);
    let slow = |call| {
        HttpConnectorFuture::new(async {
            sleep(secs(5)).await;
            call.await
        })
    };
    let jobs = with_fault(&sqs, "jobs", Action::ChangeMessageVisibilityBatch, slow);
    let worker = Worker::builder(jobs).backoff(HOUR).spawn_async(|_| async {
        sleep(secs(11)).await;
        Err("no".into())
    });
    sleep(HOUR).await;
    assert_eq!((worker.unwrap().report().retried, local.stats().received), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_fifo_receive_with_no_response_is_repeated_with_its_attempt_id() {
    let sqs = Sqs::new();
    let local = sqs.broker().fifo_queue("jobs.fifo").dedup(Dedup::ByContent).build().unwrap();
    local.send_message(Message::new("job").group("g")).unwrap();
    let jobs = with_fault(&sqs, "jobs.fifo", Action::ReceiveMessage, no_response);
    let worker = Worker::builder(jobs).visibility_timeout(HOUR).spawn_async(|_| ready(Ok(())));
    assert!(local.wait_drained_async(secs(35)).await);
    assert_eq!(worker.unwrap().shutdown_async(HOUR).await.succeeded, 1);
}

#[tokio::test(start_paused = true)]
async fn a_client_with_no_region_or_no_credentials_stops_the_worker() {
    let sqs = Sqs::new();
    let base = || {
        let transport = sqs.config().http_client().unwrap();
        Config::builder().behavior_version(BehaviorVersion::latest()).http_client(transport)
    };
    let no_region =
        base().credentials_provider(Credentials::new("dummy", "dummy", None, None, "tests"));
    let no_credentials =
        base().region(Region::new("us-east-1")).endpoint_url("http://sqs.inqueue.invalid");
    for (config, cause) in [(no_region, "region"), (no_credentials, "auth")] {
        let jobs = RemoteQueue::new(Client::from_conf(config.build()), sqs.queue_url("jobs"));
        let worker = Worker::builder(jobs).spawn_async(|_| ready(Ok(()))).unwrap();
        let error = timeout(secs(60), worker.join_async()).await.unwrap().unwrap_err();
        assert!(matches!(error, Error::Remote { transient: false, .. }));
        assert!(error.to_string().to_lowercase().contains(cause), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_that_has_expired_before_the_first_receive_stops_the_worker() {
    let sqs = Server::with(0).sqs;
    let jobs = with_fault(&sqs, "jobs", Action::ReceiveMessage, |_| refusal("ExpiredToken"));
    let worker = Worker::builder(jobs).spawn_async(|_| ready(Ok(()))).unwrap();
    let error = timeout(secs(60), worker.join_async()).await.unwrap().unwrap_err();
    assert!(error.to_string().contains("ExpiredToken"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_delete_is_retried_after_a_timeout_or_while_credentials_are_renewed() {
    let faults: [fn(HttpConnectorFuture) -> HttpConnectorFuture; 4] = [
        |_| refusal("ExpiredToken"),
        |_| refusal("RequestExpired"),
        |_| refusal("RequestTimeout"),
        |_| HttpConnectorFuture::ready(Err(ConnectorError::other("no credentials".into(), None))),
    ];
    for fault in faults {
        let mut server = Server::with(1);
        server.jobs = with_fault(&server.sqs, "jobs", Action::DeleteMessageBatch, fault);
        let report = server.drain(1, ZERO, Ok(())).await;
        assert_eq!((report.lost, report.queue_errors, server.local.stats().received), (0, 1, 1));
    }
}
