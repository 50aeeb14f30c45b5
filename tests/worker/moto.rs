//! A moto server on loopback, which `tests/moto/run` starts, and workers in two processes.

use crate::rig::{Handle, MAX_RECEIVES, Rig, TIMEOUT};
use crate::support::*;
use aws_sdk_sqs::Client;
use aws_sdk_sqs::config::http::{HttpRequest, HttpResponse};
use aws_sdk_sqs::config::{BehaviorVersion, Credentials, Region};
use aws_sdk_sqs::error::{BoxError, ConnectorError};
use aws_sdk_sqs::types::QueueAttributeName as Name;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_types::body::SdkBody;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::Ipv4Addr;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs, io, process, thread};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// Reaches one port of this machine, whatever the request says.
#[derive(Debug)]
struct Loopback(u16);

impl HttpConnector for Loopback {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let exchange = exchange(self.0, request);
        HttpConnectorFuture::new(async { exchange.await.map_err(ConnectorError::io) })
    }
}

async fn exchange(port: u16, request: HttpRequest) -> Result<HttpResponse, BoxError> {
    let mut request = request.try_into_http1x()?;
    *request.uri_mut() = "/".parse()?;
    request.headers_mut().insert("host", format!("127.0.0.1:{port}").parse()?);
    let request = request.map(|body| Full::new(Bytes::copy_from_slice(body.bytes().unwrap())));
    let stream = TokioIo::new(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    tokio::spawn(connection);
    let (head, body) = sender.send_request(request).await?.into_parts();
    let body = SdkBody::from(body.collect().await?.to_bytes());
    Ok(http::Response::from_parts(head, body).try_into()?)
}

fn client() -> Client {
    let port = env::var("MOTO_PORT").expect("run tests/moto/run").parse().unwrap();
    let transport = SharedHttpConnector::new(Loopback(port));
    let config = aws_sdk_sqs::Config::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new("us-east-1"))
        .credentials_provider(Credentials::new("dummy", "dummy", None, None, "tests"))
        .endpoint_url(format!("http://127.0.0.1:{port}"))
        .http_client(http_client_fn(move |_, _| transport.clone()));
    Client::from_conf(config.build())
}

/// New queues, and the URL of the one for jobs.
pub fn rig(is_fifo: bool, timeout: Duration) -> (Rig, String) {
    let suffix = format!("{}{}", fastrand::u64(..), if is_fifo { ".fifo" } else { "" });
    let create = |stem: &str, attributes: &[(Name, String)]| {
        let mut request = client().create_queue().queue_name(format!("{stem}-{suffix}"));
        for name in
            [Name::FifoQueue, Name::ContentBasedDeduplication].into_iter().filter(|_| is_fifo)
        {
            request = request.attributes(name, "true");
        }
        for (name, value) in attributes {
            request = request.attributes(name.clone(), value);
        }
        RUNTIME.block_on(request.send()).unwrap().queue_url.unwrap()
    };
    let failed = create("failed", &[]);
    let policy = serde_json::json!({
        "deadLetterTargetArn": format!("arn:aws:sqs:us-east-1:123456789012:failed-{suffix}"),
        "maxReceiveCount": MAX_RECEIVES,
    });
    let timeout = (Name::VisibilityTimeout, timeout.as_secs().to_string());
    let jobs = create("jobs", &[timeout, (Name::RedrivePolicy, policy.to_string())]);
    (Rig { jobs: handle(&jobs), failed: handle(&failed) }, jobs)
}

fn handle(url: &str) -> Handle {
    let request = (client().get_queue_attributes().queue_url(url))
        .attribute_names(Name::ApproximateNumberOfMessages)
        .attribute_names(Name::ApproximateNumberOfMessagesNotVisible);
    // The server counts one state after the other, and may miss a message that is changing.
    let count = move || -> usize {
        thread::sleep(Duration::from_millis(25));
        let counts = RUNTIME.block_on(request.clone().send()).unwrap().attributes.unwrap();
        counts.values().map(|count| count.parse::<usize>().unwrap()).sum()
    };
    // moto looks at which groups are locked only when a poll begins, so FIFO polls must be short.
    let wait = if url.ends_with(".fifo") { ZERO } else { secs(20) };
    Handle::remote(
        sqs::RemoteQueue::new(client(), url).poll_wait(wait),
        Box::new(move || count().max(count())),
    )
}

/// A worker in a process of its own, which is killed when this is dropped.
struct Process(Child);

impl Process {
    fn start(url: &str, journal: &std::path::Path) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--ignored", "--exact", "moto::two_processes_share_a_queue"]);
        command.env("WORKER_QUEUE", url).env("WORKER_JOURNAL", journal);
        Self(command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap())
    }

    /// Writes down each job, until its input ends. The first try of `hang` never returns.
    fn run(url: &str) {
        let journal = fs::File::options().append(true).open(env::var("WORKER_JOURNAL").unwrap());
        let journal = journal.unwrap();
        let worker = handle(url).worker().spawn(move |job| {
            (&journal).write_all(format!("{} {}\n", process::id(), text(job)).as_bytes())?;
            if text(job) == "hang" && job.receive_count() == 1 {
                thread::sleep(HOUR);
            }
            Ok(())
        });
        io::stdin().read_to_end(&mut Vec::new()).unwrap();
        worker.unwrap().shutdown(ZERO);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
#[ignore = "tests/moto/run starts the server"]
fn two_processes_share_a_queue() {
    if let Ok(url) = env::var("WORKER_QUEUE") {
        return Process::run(&url);
    }
    let (rig, url) = rig(true, TIMEOUT);
    let journal =
        std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{}", process::id()));
    fs::write(&journal, "").unwrap();
    let lines = || -> Vec<(u32, String)> {
        let entry = |(pid, body): (&str, &str)| (pid.parse().unwrap(), body.to_owned());
        fs::read_to_string(&journal)
            .unwrap()
            .lines()
            .filter_map(|l| l.split_once(' '))
            .map(entry)
            .collect()
    };
    let mut processes = vec![Process::start(&url, &journal), Process::start(&url, &journal)];

    // While one is stuck, and keeps its group locked, the other serves the other group.
    for body in ["hang", "behind"] {
        rig.jobs.send(Message::new(body).group("stuck"));
    }
    eventually(|| !lines().is_empty());
    (0..10).for_each(|number| _ = rig.jobs.send(Message::new(number.to_string()).group("free")));
    eventually(|| lines().len() == 11);
    thread::sleep(TIMEOUT * 3 / 2);
    assert_eq!(lines().len(), 11);

    // When it dies, the other takes its group over from the start.
    let stuck = lines()[0].0;
    processes.retain(|process| process.0.id() != stuck);
    rig.jobs.wait_empty();
    let (pids, bodies): (BTreeSet<_>, Vec<_>) = lines().into_iter().skip(1).unzip();
    assert_eq!(bodies.join(" "), "0 1 2 3 4 5 6 7 8 9 hang behind");
    assert_eq!(pids, BTreeSet::from([processes[0].0.id()]));
    assert!(processes[0].0.wait().unwrap().success());
    fs::remove_file(journal).unwrap();
}
