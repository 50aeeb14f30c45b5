//! What a receipt can do once its delivery is over, and receipts and ids as text.

use crate::support::*;

#[test]
fn a_standard_queue_deletes_by_an_expired_receipt() {
    each_standard(|q| {
        let job = q.hold("a");
        q.pass(TIMEOUT);
        q.delete(job).unwrap();
        assert_eq!(q.counts(), [0, 0, 0]);
    });
}

#[test]
fn a_standard_queue_deletes_by_a_superseded_receipt() {
    each_standard(|q| {
        let old = q.hold("a");
        q.pass(TIMEOUT);
        let current = q.take();
        q.delete(old).unwrap();
        assert_eq!(q.counts(), [0, 0, 0]);
        refused!(q.release(current), Error::MessageGone { .. });
    });
}

#[test]
fn a_fifo_queue_keeps_the_message_of_an_expired_or_superseded_receipt() {
    each_fifo(|q| {
        let old = q.hold("a");
        q.pass(TIMEOUT);
        refused!(
            q.unchanged(|| q.delete(&old)),
            Error::ReceiptExpired { .. },
            &old.receipt_handle().to_string()
        );
        let current = q.take();
        refused!(q.unchanged(|| q.delete(&old)), Error::ReceiptExpired { .. });
        q.delete(current).unwrap();
    });
}

#[test]
fn a_fifo_receipt_lives_until_its_extended_deadline() {
    each_fifo(|q| {
        let job = q.hold("a");
        q.change_visibility(&job, secs(100)).unwrap();
        q.pass(secs(100) - TICK);
        q.delete(job).unwrap();
        assert_eq!(q.counts(), [0, 0, 0]);
    });
}

#[test]
fn a_fifo_message_received_with_a_timeout_of_zero_cannot_be_deleted() {
    each_fifo(|q| {
        q.set(|c| c.visibility_timeout = ZERO);
        refused!(q.delete(q.hold("a")), Error::ReceiptExpired { .. });
    });
}

#[test]
fn an_expired_or_superseded_receipt_adjusts_nothing() {
    each_queue(|q| {
        let _failed = q.failing_after(10);
        let old = q.hold("a");
        let assert_expired = || {
            for adjust in ADJUSTMENTS {
                refused!(q.unchanged(|| adjust(&q, &old)), Error::ReceiptExpired { .. });
            }
        };
        q.pass(TIMEOUT);
        assert_expired();
        q.take();
        assert_expired();
        q.delivers_after(TIMEOUT, "a");
    });
}

#[test]
fn a_receipt_whose_message_has_left_touches_no_other() {
    each_queue(|q| {
        let _failed = q.failing_after(10);
        q.set(|c| (c.retention, c.visibility_timeout) = (secs(60), HOUR));
        let removals: [&dyn Fn(&Delivery); 4] = [
            &|job| q.delete(job).unwrap(),
            &|_| q.purge().unwrap(),
            &|job| q.dead_letter(job, "rejected").unwrap(),
            &|_| q.pass(secs(60)),
        ];
        for remove in removals {
            let old = q.hold("old");
            remove(&old);
            let new = q.hold("new");
            for adjust in ADJUSTMENTS {
                refused!(q.unchanged(|| adjust(&q, &old)), Error::MessageGone { .. });
            }
            q.delete(&old).unwrap();
            q.delete(&old).unwrap();
            assert_eq!(q.counts(), [0, 1, 0]);
            q.delete(new).unwrap();
        }
    });
}

#[test]
fn a_receipt_from_another_queue_is_invalid() {
    each_queue(|q| {
        let failed = q.failing_after(10);
        let (_ours, theirs) = (q.hold("a"), failed.hold("a"));
        refused!(q.unchanged(|| q.delete(&theirs)), Error::ReceiptInvalid { .. }, q.name());
        for adjust in ADJUSTMENTS {
            refused!(q.unchanged(|| adjust(&q, &theirs)), Error::ReceiptInvalid { .. });
        }
    });
}

#[test]
fn a_receipt_is_invalid_on_a_new_queue_of_the_same_name() {
    each_on_broker(|q| {
        let old = q.hold("a");
        q.broker.delete_queue(q.name()).unwrap();
        let q = q.sibling("jobs");
        q.hold("a");
        refused!(q.unchanged(|| q.delete(&old)), Error::ReceiptInvalid { .. });
    });
}

#[test]
fn a_receipt_survives_text_and_serde() {
    each_queue(|q| {
        let receipt = q.hold("a").receipt_handle();
        let (text, json) = (receipt.to_string(), serde_json::to_string(&receipt).unwrap());
        assert!(text.len() <= 1024);
        assert_eq!(serde_json::from_str::<ReceiptHandle>(&json).unwrap(), receipt);
        assert_eq!(format!(" {text}\n").parse::<ReceiptHandle>().unwrap(), receipt);
        q.delete(text.parse::<ReceiptHandle>().unwrap()).unwrap();
        assert_eq!(q.counts(), [0, 0, 0]);
    });
}

#[test]
fn a_damaged_receipt_is_refused() {
    each_queue(|q| {
        let text = q.hold("a").receipt_handle().to_string();
        for (at, character) in text.char_indices() {
            let (start, rest) = (&text[..at], &text[at + 1..]);
            let other = if character == '1' { '2' } else { '1' };
            for damaged in
                [start.into(), format!("{start}{other}{rest}"), format!("{start}é{rest}")]
            {
                refused!(damaged.parse::<ReceiptHandle>(), Error::ReceiptInvalid { .. });
            }
        }
    });
}

#[test]
fn an_id_is_a_uuid_in_text_and_serde() {
    each_queue(|q| {
        let id = q.send("a").unwrap().id();
        let uuid = uuid::Uuid::from(id);
        assert_eq!((id.to_string(), uuid.get_version_num()), (uuid.hyphenated().to_string(), 4));
        assert_eq!(format!(" {id} ").to_uppercase().parse::<MessageId>().unwrap(), id);
        assert_eq!(serde_json::to_value(id).unwrap(), id.to_string());
        assert_eq!(serde_json::from_value::<MessageId>(id.to_string().into()).unwrap(), id);
    });
}

#[test]
fn text_that_is_no_receipt_or_id_is_named_in_the_error() {
    refused!("nonsense".parse::<ReceiptHandle>(), Error::ReceiptInvalid { .. }, "nonsense");
    refused!("nonsense".parse::<MessageId>(), ParseMessageIdError { .. }, "nonsense");
    assert!(serde_json::from_str::<ReceiptHandle>(r#""nonsense""#).is_err());
    assert!(serde_json::from_str::<MessageId>(r#""nonsense""#).is_err());
}

#[test]
fn a_fifo_receipt_stays_expired_once_its_message_has_left() {
    each_fifo(|q| {
        let _failed = q.failing_after(1);
        let removals: [&dyn Fn(); 3] =
            [&|| assert_eq!(q.words(), ""), &|| q.purge().unwrap(), &|| q.pass(4 * DAY)];
        for remove in removals {
            let job = q.hold("a");
            q.pass(TIMEOUT);
            remove();
            refused!(q.delete(job), Error::ReceiptExpired { .. });
        }
    });
}
