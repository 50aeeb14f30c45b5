//! Serves SQS on 127.0.0.1, for boto3, the AWS CLI and any other client.
//!
//! ```sh
//! cargo run --release --features sqs --example serve -- 9324
//! ```
//!
//! It prints its URL when it is ready. Port 0, the default, picks a free one.

use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use inqueue::sqs::Sqs;
use inqueue::{Broker, Bytes};
use std::net::Ipv4Addr;
use std::process::ExitCode;
use std::time::Duration;
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> ExitCode {
    match listen().await {
        Ok(listener) => serve(listener).await,
        Err(message) => {
            eprintln!("error: {message}");
            ExitCode::FAILURE
        }
    }
}

async fn listen() -> Result<TcpListener, String> {
    let port = std::env::args_os().nth(1).unwrap_or("0".into());
    let port = port.to_string_lossy();
    let port: u16 =
        port.trim().parse().map_err(|_| format!("{port:?} is not a port: use 0 to 65535"))?;
    let failed = |error| format!("cannot listen on port {port}: {error}; port 0 picks a free one");
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(failed)?;
    println!("http://{}", listener.local_addr().map_err(failed)?);
    Ok(listener)
}

async fn serve(listener: TcpListener) -> ! {
    let sqs = Sqs::with_broker(Broker::new());
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                // Such as running out of file descriptors, which closing connections will cure.
                eprintln!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        _ = stream.set_nodelay(true);
        let sqs = sqs.clone();
        let service = service_fn(move |request| answer(sqs.clone(), request));
        // When a client hangs up, hyper drops its call, so an abandoned poll takes no message.
        let mut server = http1::Builder::new();
        tokio::spawn(
            server.timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service),
        );
    }
}

async fn answer(sqs: Sqs, request: Request<Incoming>) -> hyper::Result<Response<Full<Bytes>>> {
    let (head, mut incoming) = request.into_parts();
    let mut body = Vec::new();
    while let Some(frame) = incoming.frame().await {
        if let Some(data) = frame?.data_ref() {
            body.extend_from_slice(data);
        }
        if body.len() > Sqs::MAX_REQUEST_SIZE {
            // Refuse now, but read on: a client that writes it all first would miss the refusal.
            tokio::spawn(async move { while let Some(Ok(_)) = incoming.frame().await {} });
            break;
        }
    }
    Ok(sqs.handle(Request::from_parts(head, body)).await.map(Full::new))
}
