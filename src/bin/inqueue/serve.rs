//! `inqueue serve`.

use crate::Result;
use crate::key_file::KeyFile;
use crate::store::{Consent, Store};
use inqueue::sqs::Sqs;
use std::io::{self, Write};
use std::net::{AddrParseError, IpAddr, Ipv4Addr};
use std::path::PathBuf;

/// Serve SQS and SNS over HTTP, until interrupted or terminated
///
/// The first line of output is the server's URL. Any credentials are accepted.
#[derive(clap::Args)]
#[command(mut_arg("key_file", |it| it.requires("store")))]
pub struct Serve {
    /// The port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 9324, value_parser = |text: &str| text.trim().parse::<u16>())]
    port: u16,

    /// The IP address to listen on. Anyone who can reach it can read and delete every queue
    #[arg(long, value_name = "IP", default_value = "127.0.0.1", value_parser = parse_ip)]
    bind: IpAddr,

    /// Accept requests for this host name, besides IP addresses and names without a dot
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    allow_host: Vec<String>,

    /// The 12-digit account id in URLs and ARNs
    #[arg(long, value_name = "ID", default_value = "123456789012")]
    account: String,

    /// The region in ARNs
    #[arg(long, default_value = "us-east-1")]
    region: String,

    /// Lift the 60-second rules and the limit on messages in flight
    #[arg(long)]
    no_quotas: bool,

    /// Deliver a topic's messages to a queue even if the queue's policy does not allow it
    #[arg(long)]
    no_topic_policies: bool,

    /// Create this queue unless it exists. A name that ends in .fifo makes a FIFO queue
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    queue: Vec<String>,

    /// Keep the queues on disk in this directory, on the system clock
    #[arg(long, value_name = "DIR")]
    store: Option<PathBuf>,

    #[command(flatten)]
    key_file: KeyFile,

    #[command(flatten)]
    consent: Consent,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        #[cfg(unix)]
        raise_open_file_limit();
        let sqs = self.build()?;
        let outcome = self.serve(&sqs);
        sqs.broker().close()?;
        outcome
    }

    fn build(&self) -> Result<Sqs> {
        let (account, region) = (self.account.trim(), self.region.trim());
        // No endpoint reads the history, and the report does not need it.
        let mut builder = Sqs::builder()
            .account(account)
            .region(region)
            .quotas(!self.no_quotas)
            .check_topic_policies(!self.no_topic_policies)
            .history_limit(0);
        if let Some(dir) = &self.store {
            // Check the settings first, so that a mistake in them creates no store.
            self.create_queues(&builder.clone().build()?)?;
            builder = builder.broker(Store::new(dir, &self.key_file)?.open(self.consent)?);
        }
        let sqs = builder.build()?;
        self.create_queues(&sqs)?;
        Ok(sqs)
    }

    fn create_queues(&self, sqs: &Sqs) -> Result<()> {
        for name in self.queue.iter().map(|name| name.trim()) {
            sqs.create_queue(name, name.ends_with(".fifo").then_some(("FifoQueue", "true")))?;
        }
        Ok(())
    }

    fn serve(&self, sqs: &Sqs) -> Result<()> {
        // Listen for signals first: one may come as soon as the URL is printed.
        let wait_for_stop = listen_for_stop()?;
        let builder = sqs.server().bind(self.bind);
        let builder = self.allow_host.iter().fold(builder, |it, host| it.allow_host(host));
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        let server = runtime.block_on(builder.serve(self.port))?;
        // The server is still of use if nobody reads its output.
        _ = writeln!(io::stdout(), "{}", server.url());
        if !self.bind.is_loopback() {
            let address = server.local_addr();
            _ = writeln!(io::stderr(), "warning: listening on {address} with no authentication");
        }
        wait_for_stop();
        Ok(())
    }
}

fn parse_ip(text: &str) -> std::result::Result<IpAddr, AddrParseError> {
    match text.trim() {
        text if text.eq_ignore_ascii_case("localhost") => Ok(Ipv4Addr::LOCALHOST.into()),
        text => text.trim_matches(['[', ']']).parse(),
    }
}

/// Starts listening for SIGINT and SIGTERM, and returns a function that waits for one.
#[cfg(unix)]
fn listen_for_stop() -> io::Result<impl FnOnce()> {
    use signal_hook::consts::{SIGINT, SIGTERM};
    let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM])?;
    Ok(move || _ = signals.forever().next())
}

/// Here Ctrl-C ends the process at once, which a store survives like any other crash.
#[cfg(not(unix))]
fn listen_for_stop() -> io::Result<impl FnOnce()> {
    Ok(|| {
        loop {
            std::thread::park();
        }
    })
}

/// Each long poll holds a socket, and the usual soft limit is only 1,024 open files.
#[cfg(unix)]
fn raise_open_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    const WANTED: u64 = 20_000;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if current.is_some_and(|current| current < WANTED) {
        let current = Some(maximum.map_or(WANTED, |maximum| maximum.min(WANTED)));
        // If this fails, connections beyond the limit wait for others to close.
        _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
    }
}
