//! Orders that fan out to three queues, under default settings.

use crate::support::*;

#[tokio::test]
async fn orders_fan_out_by_their_filters_and_a_forgotten_policy_is_explained() {
    let rig = Rig::of(Sqs::new());
    let client = aws_sdk_sqs::Client::new(&rig.sqs.sdk_config());
    let topic = rig.topic("orders", &[]).await;
    let policy = json!({"Statement": {
        "Effect": "Allow", "Principal": {"Service": "sns.amazonaws.com"},
        "Action": "sqs:SendMessage", "Resource": "*",
        "Condition": {"StringEquals": {"aws:SourceAccount": "123456789012"}},
    }});
    for name in ["billing", "review", "dead"] {
        let create = client.create_queue().queue_name(name);
        create.attributes("Policy".into(), policy.to_string()).send().await.unwrap();
    }
    let large = ("FilterPolicy", r#"{"total": [{"numeric": [">", 100]}]}"#);
    let redrive = json!({"deadLetterTargetArn": rig.sqs.queue_arn("dead")}).to_string();
    let parcels = ("FilterPolicy", r#"{"kind": ["parcel"]}"#);
    rig.subscribe(&topic, "billing", &[RAW]).await;
    rig.subscribe(&topic, "review", &[large, ("FilterPolicyScope", "MessageBody")]).await;
    let shipping = rig.subscribe(&topic, "shipping", &[parcels, ("RedrivePolicy", &redrive)]).await;
    let (small, large) = (r#"{"total": 5}"#, r#"{"total": 500}"#);
    for (order, kind) in [(small, "parcel"), (large, "download")] {
        let publish =
            rig.publish(&topic, order).message_attributes("kind", attribute("String", kind));
        publish.send().await.unwrap();
    }

    let receive = async |queue| {
        let receive = client.receive_message().queue_url(rig.sqs.queue_url(queue));
        let messages = receive.max_number_of_messages(10).send().await.unwrap().messages;
        Vec::from_iter(messages.into_iter().flatten().map(|message| message.body.unwrap()))
    };
    assert_eq!(receive("billing").await, [small, large]);
    assert_eq!(parse(&receive("review").await.concat())["Message"], large);
    assert!(receive("shipping").await.is_empty());
    let dead_letter = parse(&receive("dead").await.concat());
    assert_eq!(dead_letter["Message"], small);
    assert!(dead_letter["UnsubscribeURL"].as_str().unwrap().ends_with(&shipping));

    let report = rig.sqs.report();
    println!("{report}");
    assert_eq!(report.matches("was filtered out").count(), 2, "{report}");
    assert!(report.contains("was denied by shipping"), "{report}");
}
