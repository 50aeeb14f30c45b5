//! Natively sent bodies that are not text which SQS can carry.

use crate::delivery::Delivery;
use crate::options::ReceiveOptions;
use crate::queue::AnyQueue;
use crate::sqs::error::{ApiError, INVALID_CONTENTS, Result};
use crate::text::sqs_text;
use std::time::Duration;

/// The least time that a message which cannot be delivered stays out of the others' way.
const SET_ASIDE: Duration = Duration::from_secs(30);

/// The deliveries that SQS can carry. The others stay hidden, with the receive counted.
///
/// Such a message fails its first receive, so that it is noticed. Later receives look `again`
/// for other messages, and fail only if there are none.
pub(super) fn only_text(
    queue: &AnyQueue,
    mut deliveries: Vec<Delivery>,
    again: ReceiveOptions,
) -> Result<Vec<Delivery>> {
    let mut passed_over = None;
    while !deliveries.iter().all(is_text) {
        let (text, binary) = set_aside(queue, deliveries);
        if binary.iter().any(|delivery| delivery.receive_count() == 1) {
            text.iter().for_each(|delivery| put_back(queue, delivery));
            return Err(refusal(&binary));
        }
        deliveries = if text.is_empty() { queue.receive_batch(again.clone())? } else { text };
        passed_over = Some(binary);
    }
    match passed_over {
        Some(binary) if deliveries.is_empty() => Err(refusal(&binary)),
        _ => Ok(deliveries),
    }
}

fn is_text(delivery: &Delivery) -> bool {
    sqs_text(delivery.body()).is_some()
}

/// Hides what is not text, and puts back what follows it in a FIFO group. Returns the text that
/// is left, and what it hid.
fn set_aside(queue: &AnyQueue, deliveries: Vec<Delivery>) -> (Vec<Delivery>, Vec<Delivery>) {
    let (mut text, mut binary) = (Vec::new(), Vec::<Delivery>::new());
    for delivery in deliveries {
        if queue.is_fifo() && binary.iter().any(|ahead| ahead.group() == delivery.group()) {
            put_back(queue, &delivery);
        } else if is_text(&delivery) {
            text.push(delivery);
        } else {
            queue.keep_hidden(delivery.receipt_handle(), SET_ASIDE);
            binary.push(delivery);
        }
    }
    (text, binary)
}

/// Undoes a receive, count included.
fn put_back(queue: &AnyQueue, delivery: &Delivery) {
    // Only a hidden message can be released, and a timeout of 0 has left this one visible.
    queue.keep_hidden(delivery.receipt_handle(), SET_ASIDE);
    // It fails only if another consumer has had the message since.
    _ = queue.release(delivery);
}

fn refusal(binary: &[Delivery]) -> ApiError {
    let ids: Vec<_> = binary.iter().map(|delivery| delivery.id().to_string()).collect();
    INVALID_CONTENTS.with(format!(
        "The body of message {} was sent natively and is not text that SQS can carry. It is \
         hidden for now, so receive again for the other messages. Receive it natively, or send \
         such bodies in base64.",
        ids.join(", ")
    ))
}
