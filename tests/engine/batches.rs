//! A batch of sends is all or nothing; a batch of receipts tries every entry.

use crate::support::*;

#[test]
fn a_batch_is_stored_and_answered_in_order() {
    each_queue(|q| {
        let sent = q.send_batch(["a", "b", "c"]).unwrap();
        let batch = q.take_n::<3>();
        assert_eq!(words(&batch), "a b c");
        assert!(sent.iter().map(Sent::id).eq(batch.iter().map(Delivery::id)));
    });
}

#[test]
fn one_bad_message_stores_none_of_its_batch() {
    each_queue(|q| {
        let bad = [
            Message::new(""),
            Message::new(vec![0; 256 * 1024 + 1]),
            Message::new("a").attribute("k", ""),
            Message::new("a").delay(HOUR),
            Message::new("a").group("no spaces"),
        ];
        for bad in bad {
            assert!(q.unchanged(|| q.send_batch(["a".into(), bad, "c".into()])).is_err());
        }
    });
}

#[test]
fn a_batch_delete_tries_every_entry_and_names_those_that_fail() {
    each_queue(|q| {
        q.put("a b");
        let ([a, b], foreign) = (q.take_n(), q.sibling("other").hold("x"));
        let failed = failures(q.delete_batch([&foreign, &a, &foreign, &b, &a]));
        assert!(
            matches!(
                failed[..],
                [(0, Error::ReceiptInvalid { .. }), (2, Error::ReceiptInvalid { .. })]
            ),
            "{failed:?}"
        );
        assert_eq!(q.counts(), [0, 0, 0]);
    });
}

#[test]
fn a_batch_of_changes_tries_every_entry_and_names_those_that_fail() {
    each_queue(|q| {
        q.put("a b c d");
        let [a, gone, timed_out, d] = q.take_n();
        q.delete(&gone).unwrap();
        q.change_visibility(&timed_out, ZERO).unwrap();
        let changes = [(&gone, ZERO), (&timed_out, HOUR), (&d, DAY), (&a, ZERO)];
        let failed = failures(q.change_visibility_batch(changes));
        assert!(
            matches!(
                failed[..],
                [
                    (0, Error::MessageGone { .. }),
                    (1, Error::ReceiptExpired { .. }),
                    (2, Error::OutOfRange { .. })
                ]
            ),
            "{failed:?}"
        );
        assert_eq!(q.words(), "a c");
    });
}

#[test]
fn a_batch_of_receipts_may_span_groups_or_be_empty() {
    each_queue(|q| {
        q.put("A:a B:b C:c D:d E:e F:f");
        let batch = Vec::from_iter((0..6).map(|_| q.take()));
        q.change_visibility_batch(batch.iter().map(|job| (job, HOUR))).unwrap();
        q.pass(TIMEOUT);
        q.delete_batch(q.receive_batch(10).unwrap()).unwrap();
        assert_eq!(q.counts(), [0, 6, 0]);
        q.delete_batch(batch.iter().map(Delivery::receipt_handle)).unwrap();
        assert_eq!(q.counts(), [0, 0, 0]);
    });
}
