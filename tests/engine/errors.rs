//! An error exposes its cause through `source`, and also includes it in its message.

use inqueue::{Error, Queue};
use std::error::Error as _;

fn assert_caused_by<E: std::error::Error + 'static>(error: &Error) {
    let source = error.source().expect("the error has a source");
    assert!(source.is::<E>(), "{source:?}");
    assert!(error.to_string().contains(&source.to_string()), "{error}");
}

#[test]
fn a_body_that_cannot_be_decoded_gives_the_decoders_error_as_its_source() {
    let queue = Queue::builder("jobs").build().unwrap();
    queue.send(vec![0xff_u8]).unwrap();
    let delivery = queue.receive().unwrap().unwrap();
    assert_caused_by::<std::str::Utf8Error>(&delivery.text().unwrap_err());
    assert_caused_by::<serde_json::Error>(&delivery.json::<u32>().unwrap_err());
}

#[cfg(feature = "durable")]
#[test]
fn a_store_that_cannot_be_opened_gives_the_io_error_as_its_source() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let error = inqueue::Broker::open(file.path().join("store")).unwrap_err();
    assert_caused_by::<std::sync::Arc<std::io::Error>>(&error);
}
