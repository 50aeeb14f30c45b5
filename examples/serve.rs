//! Serves SQS on 127.0.0.1, for boto3, the AWS CLI and any other client.
//!
//! ```sh
//! cargo run --release --features server --example serve -- 9324
//! ```
//!
//! It prints its URL when it is ready. Port 0, the default, picks a free one. `inqueue serve` is
//! the same server with more options.

use inqueue::sqs::Sqs;
use std::error::Error;
use std::process::ExitCode;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Err(error) = serve().await;
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

async fn serve() -> Result<std::convert::Infallible, Box<dyn Error>> {
    let port = std::env::args_os().nth(1).unwrap_or("0".into());
    let port = port.to_string_lossy();
    let port =
        port.trim().parse().map_err(|_| format!("{port:?} is not a port: use 0 to 65535"))?;

    let server = Sqs::new().serve(port).await?;
    println!("{}", server.url());
    std::future::pending().await
}
