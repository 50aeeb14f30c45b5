use crate::support::*;

#[tokio::test]
async fn an_empty_body_is_reported_as_missing() {
    refused(standard().await.message("").send().await)
        .is("MissingParameter", "The request must contain the parameter MessageBody.")
        .shaped(400, "MissingRequiredParameterException");
}

#[tokio::test]
async fn a_body_is_xml_text_and_comes_back_unchanged() {
    let jobs = standard().await;
    let body = "\t\r\n \"quoted\" \\ <&> \u{d7ff}\u{e000}\u{fffd}\u{10000}\u{10ffff}";
    jobs.send(&[body]).await;
    assert_eq!(jobs.bodies().await, [body]);
    for (body, code) in [("a\u{1}", "1"), ("\0", "0"), ("\u{fffe}", "FFFE")] {
        let text = format!(
            "Invalid binary character '#x{code}' was found in the message body, the set of allowed \
             characters is #x9 | #xA | #xD | [#x20-#xD7FF] | [#xE000-#xFFFD] | [#x10000-#x10FFFF]."
        );
        refused(jobs.message(body).send().await)
            .is("InvalidMessageContents", &text)
            .shaped(400, "InvalidMessageContents");
    }
}

#[tokio::test]
async fn the_size_counts_bytes_of_the_body_and_attributes() {
    let too_long = |limit| {
        format!(
            "One or more parameters are invalid. Reason: Message must be shorter than {limit} bytes."
        )
    };
    let jobs = standard().await;
    jobs.send(&[&"x".repeat(MIB)]).await;
    refused(jobs.message(&"x".repeat(MIB + 1)).send().await).is(INVALID, &too_long(MIB));

    jobs.set(&[("MaximumMessageSize", "1024")]).await.unwrap();
    let body = "é".repeat(507);
    let send = |value| jobs.message(&body).message_attributes("k", typed("Binary", value));
    send("123")
        .message_system_attributes("AWSTraceHeader".into(), trace(TRACE))
        .send()
        .await
        .unwrap();
    refused(send("1234").send().await).is(INVALID, &too_long(1024));
}

#[tokio::test]
async fn a_message_has_at_most_ten_attributes() {
    let jobs = standard().await;
    let with = |count| {
        (0..count).fold(jobs.message("m"), |call, n| {
            call.message_attributes(format!("k{n}"), typed("String", "v"))
        })
    };
    with(10).send().await.unwrap();
    refused(with(11).send().await)
        .is(INVALID, "Number of message attributes [11] exceeds the allowed maximum [10].");
}

#[tokio::test]
async fn attribute_names_types_and_values_are_checked() {
    let jobs = standard().await;
    let send = |name: &str, data_type: &str, value: &str| {
        jobs.message("m").message_attributes(name, typed(data_type, value)).send()
    };
    for (name, data_type, value) in [
        ("attr.1øßä", "String.any label", "v"),
        ("n", "Number", "-1.50e3"),
        ("b", "Binary.png", "\0\u{1}"),
    ] {
        send(name, data_type, value).await.unwrap();
        assert_eq!(jobs.take().await.message_attributes.unwrap()[name], typed(data_type, value));
    }
    for name in ["", "a!", "\"", "§", "(", "?", ".a", "a.", "a..b", "AWS.a", "amazon.a"] {
        refused(send(name, "String", "v").await).has(INVALID);
    }
    for data_type in ["", "string", "Strings", "String.", "Date"] {
        refused(send("k", data_type, "v").await).has(INVALID);
    }
    refused(send("k", "String", "\u{1}").await).has(INVALID);
    let long = "x".repeat(257);
    refused(send(&long, "String", "v").await)
        .is(INVALID, "Message (user) attribute name must be shorter than 256 bytes.");
    refused(send("k", &format!("String.{long}"), "v").await)
        .is(INVALID, "Message (user) attribute type must be shorter than 256 bytes.");
    refused(send("k", "String", "").await).is(
        INVALID,
        "Message (user) attribute 'k' must contain a non-empty value of type 'String'.",
    );
    refused(send("k", "Number", "ten").await)
        .is(INVALID, "Can't cast the value of message (user) attribute 'k' to a number.");
}

#[tokio::test]
async fn the_trace_header_comes_from_the_attribute_or_else_the_request() {
    let jobs = standard().await;
    let ambient = "Root=1-00000000-000000000000000000000000";
    let traced =
        |name: &str, value| jobs.message("m").message_system_attributes(name.into(), trace(value));
    for (call, header, expected) in [
        (jobs.message("m"), ambient, Some(ambient)),
        (jobs.message("m"), "nonsense", None),
        (traced("AWSTraceHeader", TRACE), ambient, Some(TRACE)),
    ] {
        let call = call.customize().mutate_request(move |request| {
            request.headers_mut().insert("X-Amzn-Trace-Id", header);
        });
        call.send().await.unwrap();
        assert_eq!(system(&jobs.take().await, "AWSTraceHeader"), expected);
    }
    refused(traced("AWSTraceHeader", "nonsense").send().await).has(INVALID);
    refused(traced("SenderId", TRACE).send().await).has(INVALID);
}

#[tokio::test]
async fn group_and_deduplication_ids_are_short_and_printable() {
    let jobs = fifo().await;
    let longest = "!~".repeat(64);
    let call = jobs.message("m").message_group_id(&longest).message_deduplication_id(&longest);
    call.send().await.unwrap();
    for id in ["", "a b", &"x".repeat(129)] {
        for (parameter, call) in [
            ("MessageGroupId", jobs.message("m").message_group_id(id)),
            ("MessageDeduplicationId", jobs.message("m").message_deduplication_id(id)),
        ] {
            let reason = format!(
                "{parameter} can only include alphanumeric and punctuation characters. 1 to 128 in length."
            );
            refused(call.send().await).blames(parameter, id, &reason);
        }
    }
}

#[tokio::test]
async fn a_standard_queue_takes_a_group_as_a_tenant_but_no_deduplication_id() {
    let jobs = standard().await;
    for _ in 0..2 {
        let sent = jobs.message("m").message_group_id("tenant").send().await.unwrap();
        assert_eq!(sent.sequence_number, None);
        assert_eq!(system(&jobs.take().await, "MessageGroupId"), Some("tenant"));
    }
    refused(jobs.message("m").message_deduplication_id("d").send().await).has(INVALID);
}

#[tokio::test]
async fn digests_match_those_recorded_from_sqs() {
    let jobs = standard().await;
    let greetings = [
        ("Help.Me", "String", "Me"),
        ("General", "String", "Kenobi"),
        ("Hello", "String", "There"),
    ];
    for (attributes, digest) in [
        (&[][..], None),
        (&[("k", "String", "x")], Some("a45daa70926828a2f0a1db3418e6feb4")),
        (&[("timestamp", "Number", "1493147359900")], Some("235c5c510d26fb653d073faed50ae77c")),
        (&[("testname", "Binary", "123")], Some("4969dd151b0a6c8b619ebb802f76e035")),
        (&greetings, Some("4c360f3fdafd970e05fae2f149d997f5")),
    ] {
        let call = attributes.iter().fold(jobs.message("message"), |call, (name, kind, value)| {
            call.message_attributes(*name, typed(kind, value))
        });
        let (sent, received) = (call.send().await.unwrap(), jobs.take().await);
        assert_eq!(sent.md5_of_message_body(), Some("78e731027d8fd50ed642340b7c9a63b3"));
        assert_eq!(received.md5_of_body, sent.md5_of_message_body);
        assert_eq!(received.message_id, sent.message_id);
        assert_eq!(sent.md5_of_message_attributes(), digest);
        assert_eq!(received.md5_of_message_attributes(), digest);
        assert_eq!(sent.md5_of_message_system_attributes(), None);
    }
    let call = jobs.message("m").message_system_attributes("AWSTraceHeader".into(), trace(TRACE));
    let digest = call.send().await.unwrap().md5_of_message_system_attributes;
    assert_eq!(digest.unwrap(), "5ae4d5d7636402d80f4eb6d213245a88");
}

#[tokio::test(start_paused = true)]
async fn a_messages_delay_replaces_the_queues() {
    let jobs = Queue::new(&Sqs::new(), "jobs", &[("DelaySeconds", "10")]).await;
    jobs.send(&["queue's"]).await;
    jobs.message("none").delay_seconds(0).send().await.unwrap();
    jobs.message("own").delay_seconds(20).send().await.unwrap();
    for expected in ["none", "queue's", "own"] {
        assert_eq!(jobs.bodies().await, [expected]);
        pass(10).await;
    }
    for seconds in [-1, 901] {
        refused(jobs.message("m").delay_seconds(seconds).send().await).blames(
            "DelaySeconds",
            seconds,
            "DelaySeconds must be >= 0 and <= 900.",
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_delay_may_outlast_the_retention() {
    let attributes = [("DelaySeconds", "100"), ("MessageRetentionPeriod", "60")];
    let jobs = Queue::new(&Sqs::new(), "jobs", &attributes).await;
    jobs.send(&["queue's"]).await;
    jobs.message("own").delay_seconds(900).send().await.unwrap();
    assert_eq!(jobs.counts().await, [0, 0, 2]);
    pass(60).await;
    assert_eq!(jobs.counts().await, [0; 3]);
}

#[tokio::test]
async fn empty_values_and_unknown_types_get_the_errors_that_sqs_gives() {
    let jobs = standard().await;
    let entries = json!([{"Id": "a", "MessageBody": "m"}, {"Id": "b", "MessageBody": ""}]);
    let (_, reply) =
        raw(&jobs.sqs, "SendMessageBatch", json!({"QueueUrl": "jobs", "Entries": entries})).await;
    assert_eq!(reply["Failed"][0]["Code"], "EmptyValue");
    assert_eq!(
        reply["Failed"][0]["Message"],
        "No Value Found for SendMessageBatchRequestEntry.2.MessageBody."
    );

    refused(jobs.message("m").message_attributes("n", typed("Integer", "1")).send().await).is(
        INVALID,
        "The type of message (user) attribute 'n' is invalid. You must use only the following \
         supported type prefixes: Binary, Number, String.",
    );
    refused(jobs.client.tag_queue().queue_url(&jobs.url).tags("", "v").send().await)
        .is(INVALID, "Tag keys must be between 1 and 128 characters in length.");
}
