//! Bodies, attributes and what a send answers.

use crate::support::*;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashSet};

#[test]
fn a_delivery_carries_what_was_sent() {
    each_queue(|q| {
        let (sent, sent_at) =
            (q.send(Message::new("a").trace_header(TRACE)).unwrap(), q.clock.now());
        q.pass(secs(3));
        let job = q.take();
        assert_eq!(
            (job.text().unwrap(), job.id(), job.sequence()),
            ("a", sent.id(), sent.sequence())
        );
        assert_eq!((job.sent_at(), job.first_received_at()), (sent_at, q.clock.now()));
        assert_eq!((job.receive_count(), job.trace_header()), (1, Some(TRACE)));
        assert_eq!((job.group().is_some(), job.sequence().is_some()), (q.is_fifo(), q.is_fifo()));
        assert_eq!((job.dead_letter_source(), job.dead_letter_reason()), (None, None));
        assert_eq!((job.attributes().len(), job.dedup_id(), sent.is_duplicate()), (0, None, false));
    });
}

#[test]
fn every_kind_of_string_and_bytes_is_a_body() {
    each_queue(|q| {
        let bodies: [Message; 7] = [
            "a".into(),
            (&"b".to_owned()).into(),
            "c".to_owned().into(),
            b"d"[..].into(),
            b"e".into(),
            b"f".to_vec().into(),
            Bytes::from("g").into(),
        ];
        assert_eq!(bodies[0].body(), "a");
        q.send_batch(bodies).unwrap();
        assert_eq!(q.words(), "a b c d e f g");
    });
}

#[test]
fn any_bytes_come_back_unchanged() {
    each_queue(|q| {
        let bytes = Vec::from_iter(0..=255u8);
        let job = q.hold(bytes.clone());
        assert_eq!(job.body(), &bytes);
        refused!(job.text(), Error::NotText(_), "body");
        q.delete(job).unwrap();
        assert_eq!(q.hold(" a\r\n\u{1}🦀 ").text().unwrap(), " a\r\n\u{1}🦀 ");
    });
}

#[test]
fn a_body_is_never_copied() {
    each_queue(|q| {
        let failed = q.failing_after(1);
        let body = vec![7; 4096];
        let address = body.as_ptr();
        q.dead_letter(q.hold(body), "rejected").unwrap();
        failed.redrive().unwrap();
        assert_eq!(q.take().body().as_ptr(), address);
    });
}

#[test]
fn an_empty_body_is_refused() {
    each_queue(|q| {
        refused!(q.unchanged(|| q.send("")), Error::EmptyBody, "empty");
        refused!(q.unchanged(|| q.send(Message::new("").attribute("k", "v"))), Error::EmptyBody);
    });
}

#[test]
fn a_typed_body_travels_as_json() {
    each_queue(|q| {
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        struct Resize {
            width: u32,
        }
        let job = q.hold(Message::json(&Resize { width: 640 }).unwrap());
        assert_eq!(job.text().unwrap(), r#"{"width":640}"#);
        assert_eq!(job.json::<Resize>().unwrap(), Resize { width: 640 });
        refused!(job.json::<String>(), Error::Json(_));
    });
}

#[test]
fn a_value_without_a_json_form_is_refused() {
    refused!(Message::json(&BTreeMap::from([((1, 2), 3)])), Error::Json(_));
}

#[test]
fn no_two_messages_share_an_id() {
    each_queue(|q| {
        let other = q.sibling("other");
        let ids = (0..500).flat_map(|_| [&q, &other]).map(|q| q.send("same").unwrap().id());
        assert_eq!(HashSet::<MessageId>::from_iter(ids).len(), 1000);
    });
}

#[test]
fn attributes_keep_their_types_and_values() {
    each_queue(|q| {
        let job = q.hold(
            Message::new("a")
                .attribute("text", "replaced")
                .attribute("text", "png")
                .attribute("Text", 640)
                .attribute("blob", b"\0\xff")
                .attribute("price", Attribute::number("19.90").label("eur")),
        );
        let seen = job.attributes().map(|(name, value)| (name, value.data_type(), value.as_str()));
        assert_eq!(
            Vec::from_iter(seen),
            [
                ("Text", "Number", Some("640")),
                ("blob", "Binary", None),
                ("price", "Number.eur", Some("19.90")),
                ("text", "String", Some("png"))
            ]
        );
        assert_eq!(job.attribute("blob").unwrap().as_bytes(), b"\0\xff");
        assert_eq!(job.attribute("BLOB"), None);
    });
}

/// Why a message with this attribute is refused, if it is.
fn fault(name: &str, value: impl Into<Attribute>) -> Option<AttributeFault> {
    let queue = Queue::new("jobs").unwrap();
    let outcome = queue.send(Message::new("a").attribute(name, value));
    assert_eq!(queue.stats().visible, usize::from(outcome.is_ok()));
    match outcome.err()? {
        Error::InvalidAttribute { fault, .. } => Some(fault),
        other => panic!("unexpected error: {other:?}"),
    }
}

#[test]
fn attribute_names_follow_the_rules_of_sqs() {
    for name in ["a", "A-b_c.9", "attr.1øßä", "AWS", "awsome.x", "my.aws.x", &"n".repeat(256)] {
        assert_eq!(fault(name, "v"), None, "{name}");
    }
    for name in ["", ".a", "a.", "a..b", "a b", "a!", "a\"", "a§", "a(", "a?"] {
        assert_eq!(fault(name, "v"), Some(AttributeFault::NameMalformed), "{name}");
    }
    for name in ["AWS.x", "aWs.x", "Amazon.x", "AMAZON.x"] {
        assert_eq!(fault(name, "v"), Some(AttributeFault::NameReserved), "{name}");
    }
    assert_eq!(fault(&"n".repeat(257), "v"), Some(AttributeFault::NameTooLong));
}

#[test]
fn a_data_type_has_at_most_256_bytes() {
    let labelled =
        |length: usize| Attribute::string("v").label("l".repeat(length - "String.".len()));
    assert_eq!(fault("k", labelled(256)), None);
    assert_eq!(fault("k", labelled(257)), Some(AttributeFault::TypeTooLong));
}

#[test]
fn a_label_is_not_empty() {
    assert_eq!(fault("k", Attribute::string("v").label("")), Some(AttributeFault::EmptyLabel));
}

#[test]
fn a_large_attribute_does_not_flood_a_log() {
    let shown = format!("{:?}", Message::new("a").attribute("k", "v".repeat(200_000)));
    assert!(shown.len() < 1000 && shown.contains("(200000 bytes)"), "{shown}");
}

#[test]
fn a_message_shows_what_it_was_given() {
    let plain = Message::new("a");
    let rich = plain.clone().group("g").dedup_id("d").delay(secs(1)).attribute("k", 7);
    assert_eq!((plain.get_group(), plain.get_dedup_id(), plain.get_delay()), (None, None, None));
    assert_eq!((rich.get_group(), rich.get_dedup_id()), (Some("g"), Some("d")));
    assert_eq!((rich.get_delay(), rich.get_attribute("k")), (Some(secs(1)), Some(&7.into())));
}

#[test]
fn an_attribute_value_is_not_empty_and_has_only_allowed_characters() {
    assert_eq!([fault("k", ""), fault("k", b"")], [Some(AttributeFault::Empty); 2]);
    assert_eq!(fault("k", "\t\n\r \u{d7ff}\u{e000}\u{fffd}\u{10000}\u{10ffff}"), None);
    for bad in ['\0', '\u{8}', '\u{b}', '\u{1f}', '\u{fffe}', '\u{ffff}'] {
        assert_eq!(fault("k", format!("a{bad}")), Some(AttributeFault::Character(bad)));
    }
}

#[test]
fn a_number_has_at_most_38_digits_and_a_bounded_magnitude() {
    let (widest, too_wide) = ("9".repeat(38), "9".repeat(39));
    for number in ["0", "-1.5", "+2", "1E3", "1e126", "-1e-128", &widest, &format!("00{widest}.00")]
    {
        assert_eq!(fault("k", Attribute::number(number)), None, "{number}");
    }
    for number in
        ["x", "-", ".", "1e", "1.2.3", "0x1", "NaN", "inf", "1.1e126", "9e-129", &too_wide]
    {
        assert_eq!(
            fault("k", Attribute::number(number)),
            Some(AttributeFault::NotANumber),
            "{number}"
        );
    }
}

#[test]
fn a_refusal_names_the_attribute_or_the_trace_header() {
    each_queue(|q| {
        let send = |message| q.unchanged(|| q.send(message));
        refused!(
            send(Message::new("a").attribute("kind", "")),
            Error::InvalidAttribute { .. },
            "kind"
        );
        refused!(
            send(Message::new("a").trace_header("Root=2")),
            Error::InvalidName { .. },
            "Root=2"
        );
    });
}

#[test]
fn a_standard_queue_refuses_a_deduplication_id() {
    each_standard(|q| {
        refused!(
            q.unchanged(|| q.send(Message::new("a").dedup_id("k-1"))),
            Error::DedupIdOnStandard { .. },
            "k-1"
        );
    });
}

#[test]
fn a_group_on_a_standard_queue_is_carried_and_locks_nothing() {
    each_standard(|q| {
        q.put("T:a T:a");
        assert_eq!([q.take().group(), q.take().group()], [Some("T"); 2]);
    });
}
