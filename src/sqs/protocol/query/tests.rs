//! Tests of the SNS dialect's wrapped lists and maps.

use super::*;
use crate::sqs::protocol::Object;
use serde::Deserialize;
use std::collections::BTreeMap;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Topic {
    attributes: BTreeMap<String, String>,
    message_attributes: BTreeMap<String, Tag>,
    tags: Vec<Tag>,
    tag_keys: Vec<String>,
    return_subscription_arn: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Tag {
    key: String,
}

fn topic() -> Topic {
    let tag = |key: &str| Tag { key: key.into() };
    Topic {
        attributes: [("a".into(), "1".into())].into(),
        message_attributes: [("m".into(), tag("v"))].into(),
        tags: vec![tag("x"), tag("y")],
        tag_keys: Vec::new(),
        return_subscription_arn: true,
    }
}

fn decode(form: &str) -> Result<Topic> {
    let form = Form::parse(form, &[])?;
    decode::from_form(form.root(), Dialect::Sns, "Test").map(|Object(topic)| topic)
}

#[test]
fn members_and_entries_are_decoded() {
    let form = "Attributes.entry.1.key=a&Attributes.entry.1.value=1&TagKeys=\
        &MessageAttributes.entry.1.Name=m&MessageAttributes.entry.1.Value.Key=v\
        &Tags.member.10.Key=y&Tags.member.9.Key=x&ReturnSubscriptionArn=true";
    assert_eq!(decode(form).unwrap(), topic());
}

#[test]
fn a_flattened_list_is_refused() {
    let message = "The parameter TagKeys.1 is malformed: expected `member.N`.";
    assert_eq!(decode("TagKeys.1=a").unwrap_err().message, message);
}

#[test]
fn members_and_entries_are_encoded() {
    let xml = Document::write("R", "ns", |xml| {
        encode::to_xml(xml, Dialect::Sns, "Test", "T", &topic()).unwrap();
    });
    assert_eq!(
        str::from_utf8(&xml).unwrap(),
        "<R xmlns=\"ns\"><T><Attributes><entry><key>a</key><value>1</value></entry></Attributes>\
         <MessageAttributes><entry><Name>m</Name><Value><Key>v</Key></Value></entry>\
         </MessageAttributes><Tags><member><Key>x</Key></member><member><Key>y</Key></member>\
         </Tags><TagKeys/><ReturnSubscriptionArn>true</ReturnSubscriptionArn></T></R>"
    );
}
