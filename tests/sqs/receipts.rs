use crate::support::*;
use aws_sdk_sqs::types::ChangeMessageVisibilityBatchRequestEntry;

const EXPIRED: &str = "The receipt handle has expired.";
const GONE: &str = "Message does not exist or is not available for visibility timeout change.";
const BAD_HANDLE: &str = "ReceiptHandleIsInvalid";

async fn with_one_in_flight(jobs: Queue) -> (Queue, Message) {
    jobs.send(&["m"]).await;
    let message = jobs.take().await;
    (jobs, message)
}

#[tokio::test(start_paused = true)]
async fn each_delivery_is_hidden_for_its_timeout_and_has_a_new_handle() {
    let (jobs, first) = with_one_in_flight(standard().await).await;
    pass(29).await;
    assert!(jobs.bodies().await.is_empty());
    pass(1).await;
    let second = messages(jobs.poll().visibility_timeout(0)).await.remove(0);
    assert_ne!(handle(&first), handle(&second));
    assert!(handle(&second).starts_with("AQEB"));
    assert_eq!(system(&jobs.take().await, "ApproximateReceiveCount"), Some("3"));
}

#[tokio::test(start_paused = true)]
async fn a_change_counts_from_now_up_to_twelve_hours_from_the_receive() {
    let (jobs, message) = with_one_in_flight(standard().await).await;
    pass(10).await;
    refused(jobs.hide(&message, 43_200).await).blames(
        "VisibilityTimeout",
        43_200,
        "Total VisibilityTimeout for the message is beyond the limit [43200 seconds]",
    );
    refused(jobs.hide(&message, -1).await).has(INVALID);
    jobs.hide(&message, 43_190).await.unwrap();
    pass(43_189).await;
    assert_eq!(jobs.counts().await, [0, 1, 0]);
    jobs.hide(&message, 0).await.unwrap();
    assert_eq!(jobs.counts().await, [1, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn an_expired_standard_handle_deletes_but_does_not_hide() {
    let (jobs, message) = with_one_in_flight(standard().await).await;
    pass(30).await;
    jobs.hide(&message, 100).await.unwrap();
    assert_eq!(jobs.counts().await, [1, 0, 0]);
    jobs.delete(&message).await.unwrap();
    assert_eq!(jobs.counts().await, [0; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_superseded_standard_handle_acts_on_the_current_delivery() {
    let (jobs, old) = with_one_in_flight(standard().await).await;
    pass(30).await;
    jobs.take().await;
    jobs.hide(&old, 100).await.unwrap();
    pass(99).await;
    assert_eq!(jobs.counts().await, [0, 1, 0]);
    jobs.delete(&old).await.unwrap();
    assert_eq!(jobs.counts().await, [0; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_fifo_handle_is_valid_until_its_deadline() {
    let (jobs, old) = with_one_in_flight(fifo().await).await;
    pass(30).await;
    for _lapsed_then_superseded in 0..2 {
        refused(jobs.delete(&old).await).blames("ReceiptHandle", handle(&old), EXPIRED);
        refused(jobs.hide(&old, 5).await).blames("ReceiptHandle", handle(&old), EXPIRED);
        let unhidden = messages(jobs.poll().visibility_timeout(0)).await.remove(0);
        refused(jobs.delete(&unhidden).await).has(INVALID);
    }
    let extended = jobs.take().await;
    jobs.hide(&extended, 100).await.unwrap();
    pass(99).await;
    jobs.delete(&extended).await.unwrap();
    assert_eq!(jobs.counts().await, [0; 3]);
}

#[tokio::test]
async fn a_deleted_message_can_be_deleted_again_but_not_hidden() {
    for jobs in [standard().await, fifo().await] {
        let (jobs, message) = with_one_in_flight(jobs).await;
        for _ in 0..3 {
            jobs.delete(&message).await.unwrap();
        }
        refused(jobs.hide(&message, 5).await).blames("ReceiptHandle", handle(&message), GONE);
    }
}

#[tokio::test]
async fn malformed_and_foreign_handles_are_invalid() {
    let ((jobs, _), (_, foreign)) =
        (with_one_in_flight(standard().await).await, with_one_in_flight(standard().await).await);
    let malformed = Message::builder().receipt_handle("garbage").build();
    for (message, text) in [
        (&malformed, r#"The input receipt handle "garbage" is not a valid receipt handle."#),
        (
            &foreign,
            &format!(r#"The receipt handle "{}" is not valid for this queue."#, handle(&foreign)),
        ),
    ] {
        let outcome = jobs.delete(message).await;
        assert!(
            outcome
                .as_ref()
                .unwrap_err()
                .as_service_error()
                .unwrap()
                .is_receipt_handle_is_invalid()
        );
        refused(outcome).is(BAD_HANDLE, text).shaped(404, BAD_HANDLE);
        refused(jobs.hide(message, 0).await).is(BAD_HANDLE, text);
        assert_eq!(jobs.delete_batch(&[handle(message)]).await[0].message(), Some(text));
    }
    assert_eq!(jobs.counts().await, [0, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn in_a_batch_a_bad_handle_fails_only_its_entry() {
    let jobs = fifo().await;
    jobs.send(&["a", "b", "c"]).await;
    let [a, b, c] = jobs.receive(3).await.try_into().unwrap();
    jobs.hide(&a, 0).await.unwrap();
    let failed = jobs.delete_batch(&["garbage", handle(&b), handle(&a)]).await;
    assert_eq!(Vec::from_iter(failed.iter().map(|it| it.id())), ["0", "2"]);
    assert!(failed.iter().all(|it| it.code == BAD_HANDLE && it.sender_fault));
    assert_eq!(failed[1].message(), Some(EXPIRED));

    let call = jobs.client.change_message_visibility_batch().queue_url(&jobs.url);
    let call = [a, b, c].iter().fold(call, |call, message| {
        let entry = ChangeMessageVisibilityBatchRequestEntry::builder().id(message.body().unwrap());
        call.entries(entry.receipt_handle(handle(message)).visibility_timeout(0).build().unwrap())
    });
    let output = call.send().await.unwrap();
    let failed: Vec<_> =
        output.failed.iter().map(|it| (it.code(), it.message().unwrap())).collect();
    assert_eq!(failed, [(BAD_HANDLE, EXPIRED), (BAD_HANDLE, GONE)]);
    assert_eq!(output.successful[0].id, "c");
    assert_eq!(jobs.counts().await, [2, 0, 0]);
}
