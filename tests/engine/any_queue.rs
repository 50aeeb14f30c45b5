//! Sending through `AnyQueue`, which works on either kind of queue.

use crate::support::*;

/// A standard queue and a FIFO queue, each with a capacity of two messages.
fn both_kinds() -> [AnyQueue; 2] {
    let fifo = FifoQueue::builder("jobs.fifo").dedup(Dedup::Off).capacity(2).build().unwrap();
    [Queue::builder("jobs").capacity(2).build().unwrap().into(), fifo.into()]
}

fn grouped(body: &str) -> Message {
    Message::new(body).group("group")
}

#[test]
fn a_batch_is_sent_whole_or_not_at_all() {
    for queue in both_kinds() {
        refused!(
            queue.send_message_batch(["a", "b", "c"].map(grouped)),
            Error::Full { .. },
            "jobs"
        );
        assert_eq!(queue.send_message_batch(["d", "e"].map(grouped)).unwrap().len(), 2);
        let received = queue.receive_batch(10).unwrap();
        assert!(received.iter().map(|it| it.text().unwrap()).eq(["d", "e"]));
    }
}

#[test]
fn a_waiting_send_succeeds_once_there_is_capacity() {
    for queue in both_kinds() {
        queue.send_message_batch(["a", "b"].map(grouped)).unwrap();
        refused!(queue.send_message_wait(grouped("c"), Duration::ZERO), Error::Full { .. }, "jobs");
        std::thread::scope(|scope| {
            scope.spawn(|| queue.delete(queue.receive().unwrap().unwrap().receipt_handle()));
            queue.send_message_wait(grouped("c"), Duration::from_secs(20)).unwrap();
        });
        assert_eq!(queue.stats().visible, 2);
    }
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn async_sends_respect_the_capacity() {
    for queue in both_kinds() {
        queue.send_message_batch_async(["a", "b"].map(grouped)).await.unwrap();
        let send = queue.send_message_wait_async(grouped("c"), Duration::from_secs(20));
        let (sent, ()) = tokio::join!(send, async { queue.purge().unwrap() });
        assert_eq!(queue.receive().unwrap().unwrap().id(), sent.unwrap().id());
    }
}
