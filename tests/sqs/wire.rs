use crate::support::*;

#[tokio::test]
async fn a_response_has_a_request_id_and_omits_empty_members() {
    let sqs = Sqs::new();
    assert_eq!(raw(&sqs, "ListQueues", "").await, (200, json!({})));
    Queue::new(&sqs, "jobs", &[]).await;
    let jobs = json!({"QueueUrl": "jobs"});
    for action in
        ["ReceiveMessage", "ListQueueTags", "GetQueueAttributes", "ListDeadLetterSourceQueues"]
    {
        assert_eq!(raw(&sqs, action, &jobs).await, (200, json!({})));
    }
    let batch = json!({"QueueUrl": "jobs", "Entries": [{"Id": "a", "MessageBody": "m"}]});
    assert_eq!(raw(&sqs, "SendMessageBatch", batch).await.1.get("Failed"), None);

    let purge = request("PurgeQueue").uri("/123456789012/jobs").header("x-amzn-query-mode", "true");
    let response = sqs.handle(purge.body(jobs.to_string()).unwrap()).await;
    assert!(response.status() == 200 && response.body().is_empty());
    assert_eq!(response.headers()["content-type"], "application/x-amz-json-1.0");
    response.headers()["x-amzn-RequestId"].to_str().unwrap().parse::<uuid::Uuid>().unwrap();
}

#[tokio::test]
async fn an_error_names_itself_in_the_body_and_in_a_header() {
    let response = Sqs::new().handle(request("PurgeQueue").body("{}").unwrap()).await;
    assert_eq!(response.headers()["x-amzn-query-error"], format!("{NO_QUEUE};Sender"));
    let body = r#"{"__type":"com.amazonaws.sqs#QueueDoesNotExist","message":"The specified queue does not exist."}"#;
    assert_eq!(response.body(), body);
}

#[tokio::test]
async fn urls_use_the_request_host_unless_it_is_aws() {
    let sqs = Sqs::new();
    let reserved = sqs.queue_url("jobs");
    for (host, url) in [
        ("127.0.0.1:9324", "http://127.0.0.1:9324/123456789012/jobs"),
        ("sqs.us-east-1.amazonaws.com", &reserved),
        ("not/a\"host", &reserved),
    ] {
        let request = request("CreateQueue").header("host", host).body(r#"{"QueueName":"jobs"}"#);
        let response = sqs.handle(request.unwrap()).await;
        assert_eq!(response.body(), &json!({"QueueUrl": url}).to_string());
    }
}

#[tokio::test]
async fn unknown_members_and_integral_floats_are_accepted() {
    let sqs = standard().await.sqs;
    let body =
        r#"{"QueueUrl":"jobs","MaxNumberOfMessages":5.0,"Colour":[{}],"WaitTimeSeconds":null}"#;
    assert_eq!(raw(&sqs, "ReceiveMessage", body).await.0, 200);
}

#[tokio::test]
async fn malformed_json_and_wrong_types_are_named() {
    let sqs = standard().await.sqs;
    let (_, error) = raw(&sqs, "ReceiveMessage", r#"{"MaxNumberOfMessages":"5"}"#).await;
    let shape = "com.amazon.coral.service#SerializationException";
    assert_eq!(
        error,
        json!({"__type": shape, "Message": "STRING_VALUE cannot be converted to Integer"})
    );

    let deep = format!(r#"{{"Other":{}"#, "[".repeat(100_000));
    for (body, cause) in [
        ("{", "not valid JSON"),
        ("{} {}", "not valid JSON"),
        (&deep, "not valid JSON"),
        ("[]", "expected an object"),
        (r#"{"MessageBody":5}"#, "expected a string"),
        (r#"{"DelaySeconds":1.5}"#, "Integer"),
        (r#"{"DelaySeconds":4294967296}"#, "Integer"),
        (r#"{"MessageAttributes":{"k":["String","v"]}}"#, "expected an object"),
        (r#"{"MessageAttributes":{"k":{"BinaryValue":"!"}}}"#, "base64"),
    ] {
        let (status, error) = raw(&sqs, "SendMessage", body).await;
        assert!(status == 400 && error["Message"].as_str().unwrap().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn an_unknown_action_is_named() {
    let response = Sqs::new().handle(request("Shout").body("{}").unwrap()).await;
    assert_eq!(response.status(), 400);
    assert_eq!(response.headers()["x-amzn-query-error"], "InvalidAction;Sender");
    let error: Value = serde_json::from_slice(response.body()).unwrap();
    assert_eq!(error["__type"], "com.amazon.coral.service#UnknownOperationException");
    assert!(error["message"].as_str().unwrap().contains("AmazonSQS.Shout"));
}

#[tokio::test]
async fn other_protocols_are_refused() {
    let answer = async |request: http::request::Builder| {
        let request = request.header("x-amz-target", "AmazonSQS.ListQueues").body("{}").unwrap();
        let response = Sqs::new().handle(request).await;
        (response.status().as_u16(), String::from_utf8(response.body().to_vec()).unwrap())
    };
    let post = |content_type| http::Request::post("/").header("content-type", content_type);
    for request in [post("application/json"), http::Request::post("/"), http::Request::get("/")] {
        assert_eq!(answer(request).await, (404, "<UnknownOperationException/>\n".into()));
    }
    assert_eq!(answer(post("Application/X-Amz-Json-1.0; charset=utf-8")).await.0, 200);
}

#[tokio::test]
async fn the_largest_message_fits_a_request_however_it_is_escaped() {
    let sqs = standard().await.sqs;
    let body = format!(r#"{{"QueueUrl":"jobs","MessageBody":"{}"}}"#, r"\u003c".repeat(MIB));
    assert_eq!(raw(&sqs, "SendMessage", body).await.0, 200);
    let (status, error) = raw(&sqs, "SendMessage", " ".repeat(Sqs::MAX_REQUEST_SIZE + 1)).await;
    assert!(status == 413 && error["message"].as_str().unwrap().contains("too large"));
}
