//! The messages that one worker holds on a remote queue.

use super::connection::{Connection, whole_seconds};
use super::convert;
use super::terms::{DeadLetters, Terms};
use crate::clock::{Clock, Time, Timeline};
use crate::delivery::{Delivery, View};
use crate::error::Result;
use crate::home::Home;
use crate::message::Number;
use crate::receipt::ReceiptHandle;
use crate::sqs::action::Action;
use crate::worker::{Backoff, Ledger, Setup};
use aws_sdk_sqs::types::MessageSystemAttributeName;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::Handle;
use tokio::sync::OnceCell;
use uuid::Uuid;

const RETRIES: Backoff = Backoff::exponential(Duration::from_millis(100), Duration::from_secs(20));

/// How long to wait after this many failures in a row.
pub(super) fn retry_delay(failures: u32) -> Duration {
    RETRIES.delay(failures, Uuid::new_v4().as_u64_pair().1)
}

/// A server's receipts do not fit a [`ReceiptHandle`], so each delivery gets one of ours, which
/// is the key to its [`Lease`].
pub(super) struct Leases {
    pub(super) connection: Arc<Connection>,
    pub(super) runtime: Handle,
    pub(super) clock: Clock,
    setup: Setup,
    home: Home,
    /// Asked for before the first receive.
    terms: OnceCell<Terms>,
    pub(super) held: Mutex<HashMap<ReceiptHandle, Lease>>,
    last_number: Mutex<Number>,
}

#[derive(Clone)]
pub(super) struct Lease {
    /// The server's receipt.
    pub(super) handle: String,
    pub(super) view: View,
    /// As far as the server has confirmed.
    pub(super) hidden_until: Time,
}

impl Leases {
    pub(super) fn new(
        connection: Arc<Connection>,
        runtime: Handle,
        clock: Clock,
        setup: Setup,
    ) -> Self {
        // The server's timestamps are shown as they are.
        let home = Home::new(connection.kind(), Timeline::Simulated);
        let (terms, held, last_number) = Default::default();
        Self { connection, runtime, clock, setup, home, terms, held, last_number }
    }

    pub(super) fn ledger(&self) -> &Ledger {
        &self.setup.ledger
    }

    pub(super) fn visibility_timeout(&self) -> Duration {
        let of_queue = self.terms.get().map_or(Duration::ZERO, |terms| terms.visibility_timeout);
        Duration::from_secs(whole_seconds(self.setup.visibility(of_queue)) as u64)
    }

    pub(super) fn dead_letters(&self) -> Option<&DeadLetters> {
        self.terms.get()?.dead_letters.as_ref()
    }

    pub(super) fn max_receives(&self) -> Option<u32> {
        Some(self.dead_letters()?.max_receives)
    }

    pub(super) fn holds(&self, receipt: ReceiptHandle) -> bool {
        self.held.lock().get(&receipt).is_some_and(|lease| self.clock.time() < lease.hidden_until)
    }

    /// One long poll. The worker holds what it returns.
    pub(super) async fn receive(&self, max: usize, wait: Duration) -> Result<Vec<Delivery>> {
        let connection = &*self.connection;
        self.terms.get_or_try_init(|| connection.terms()).await?;
        let timeout = self.visibility_timeout();
        let request = (connection.client.receive_message())
            .queue_url(&connection.url)
            .max_number_of_messages(max as i32)
            .wait_time_seconds(whole_seconds(wait))
            .visibility_timeout(whole_seconds(timeout))
            .message_attribute_names("All")
            .message_system_attribute_names(MessageSystemAttributeName::All)
            // So that the SDK's retry after a lost answer gets the message that it hid.
            .set_receive_request_attempt_id(connection.is_fifo().then(|| Uuid::new_v4().into()));
        let answer = connection.call(Action::ReceiveMessage, wait, request.send()).await?;

        let hidden_until = self.clock.time().plus(timeout);
        let lease = |mut message: aws_sdk_sqs::types::Message| {
            let handle = message.receipt_handle.take().unwrap_or_default();
            let delivery =
                convert::delivery(message, self.home, self.last_number.lock().advance(0));
            let lease = Lease { handle, view: delivery.view.clone(), hidden_until };
            self.held.lock().insert(delivery.receipt_handle(), lease);
            delivery
        };
        Ok(answer.messages.into_iter().flatten().map(lease).collect())
    }
}
