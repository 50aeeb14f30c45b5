//! The cycle through the AWS SDK, and the cost of starting a test.

use super::Section;
use crate::peers::sdk::{
    canned_start_up, over_canned_replies, over_inqueue, over_rustack, start_up,
};
use crate::row::Row;
use crate::target::{Scale, Target};
use crate::workloads::BATCH;

const CANNED: &str = "canned replies";
const RUSTACK: &str = "rustack";

pub fn section() -> Section {
    let near = Target { scale: Scale::Multiple, must: 1.15, aim: None };
    let single = || over_inqueue(1, 0);
    let batches = || over_inqueue(BATCH, 0);
    Section {
        title: "Through the SDK",
        note: "Time for a message's send + receive + delete through aws-sdk-sqs, with no socket. \
               Canned replies have inqueue's client configuration, and rustack the SDK's usual \
               one. Tests run in debug builds, so these figures mean something there too.",
        rows: vec![
            Row::race("Single messages", single, CANNED, || over_canned_replies(1)).target(near),
            Row::race(
                "100,000 queued",
                || over_inqueue(1, 100_000),
                CANNED,
                || over_canned_replies(1),
            )
            .target(near),
            Row::race("Batches of 10", batches, CANNED, || over_canned_replies(BATCH)),
            Row::race("Single messages", single, RUSTACK, || over_rustack(1))
                .target(Target::faster(1.5, 2.0)),
            Row::race("Batches of 10", batches, RUSTACK, || over_rustack(BATCH)),
            Row::race("A new Sqs, client and queue", start_up, CANNED, canned_start_up)
                .target(Target::at_most(1e6, None)),
        ],
    }
}
