//! Seeded mutation of valid Query requests. Every response must be well-formed XML, every error
//! must be the sender's fault, and any text must come back as it was sent.

use crate::query::{answer, call, encode, post};
use crate::support::*;
use fastrand::Rng;
use inqueue::sqs::Action;
use quick_xml::Reader;
use quick_xml::events::Event;

const FRAGMENTS: &str =
    ". .. & = + % %0 %00 %0D %2E %3C %FF %EF%BF%BE é < ]]> 0 1 .1 .11 -1 99999999999 .Name .Value";

/// One form that is valid for most actions, since each ignores the others' parameters.
const VALID: &str = "QueueUrl=jobs&QueueName=jobs&MessageBody=m&DelaySeconds=0&MaxResults=1\
    &VisibilityTimeout=0&Label=l&AWSAccountId.1=111122223333&ActionName.1=*&TagKey.1=k\
    &Tag.1.Key=k&Tag.1.Value=v&AttributeName.1=All&MessageAttributeName.1=All\
    &Attribute.1.Name=KmsMasterKeyId&Attribute.1.Value=key\
    &MessageAttribute.1.Name=b&MessageAttribute.1.Value.DataType=Binary\
    &MessageAttribute.1.Value.BinaryValue=MTIz\
    &SendMessageBatchRequestEntry.1.Id=a&SendMessageBatchRequestEntry.1.MessageBody=m\
    &SendMessageBatchRequestEntry.1.MessageAttribute.1.Name=s\
    &SendMessageBatchRequestEntry.1.MessageAttribute.1.Value.DataType=String\
    &SendMessageBatchRequestEntry.1.MessageAttribute.1.Value.StringValue=v\
    &DeleteMessageBatchRequestEntry.1.Id=a&DeleteMessageBatchRequestEntry.1.ReceiptHandle=r\
    &ChangeMessageVisibilityBatchRequestEntry.1.Id=a";

fn is_well_formed(xml: &str) -> bool {
    let (mut reader, mut depth) = (Reader::from_str(xml), 0);
    loop {
        match reader.read_event() {
            Ok(Event::Start(_)) => depth += 1,
            Ok(Event::End(_)) => depth -= 1,
            Ok(Event::Empty(_) | Event::Text(_) | Event::GeneralRef(_)) => {}
            Ok(Event::Eof) => return depth == 0 && !xml.contains(['\0', '\r', '\u{fffe}']),
            _ => return false,
        }
    }
}

#[tokio::test(start_paused = true)]
async fn mutated_forms_get_well_formed_responses() {
    let (sqs, mut rng, mut accepted) = (Sqs::new(), Rng::with_seed(1), 0);
    let fragments: Vec<_> = FRAGMENTS.split(' ').chain([""]).collect();
    for _ in 0..4000 {
        sqs.create_queue("jobs", []).unwrap();
        let action = rng.choice(Action::ALL).unwrap();
        let mut form = format!("Action={action}&{VALID}").into_bytes();
        for _ in 0..rng.u8(1..6) {
            let start = rng.usize(..=form.len());
            let end = form.len().min(start + rng.usize(..3));
            form.splice(start..end, rng.choice(&fragments).unwrap().bytes());
        }
        let answer = answer(&sqs, post("/"), &form).await;
        let is_expected = answer.status == 200 || (400..500).contains(&answer.status);
        let form = form.escape_ascii();
        assert!(is_expected && is_well_formed(&answer.body), "{form} gave {answer:?}");
        accepted += usize::from(answer.status == 200);
        // Lets a deleted queue's name be used again.
        sqs.advance(Duration::from_secs(60)).unwrap();
    }
    assert!(accepted > 500, "only {accepted} forms reached their action");
}

#[tokio::test]
async fn any_text_makes_a_round_trip() {
    let (sqs, mut rng) = (standard().await.sqs, Rng::with_seed(2));
    let pieces = ["<", ">", "&", "\"", "'", "\r", "\n", " ", "+", "%", "]]>", "&#13;", "é", "a"];
    for _ in 0..300 {
        let body: String = (0..rng.u8(1..12)).map(|_| rng.choice(pieces).unwrap()).collect();
        call(&sqs, &format!("SendMessage&QueueUrl=jobs&MessageBody={}", encode(&body))).await;
        let received = call(&sqs, "ReceiveMessage&QueueUrl=jobs&VisibilityTimeout=600").await;
        assert!(is_well_formed(&received.body));
        assert_eq!(quick_xml::escape::unescape(received.one("Body")).unwrap(), body);
    }
}
