//! The Query protocol's wire format. The actions' own rules are tested through the SDK.

use crate::support::*;
use inqueue::sqs::{Action, Refusal};
use std::collections::BTreeSet;

pub const FORM: &str = "application/x-www-form-urlencoded; charset=utf-8";
const NAMESPACE: &str = "http://queue.amazonaws.com/doc/2012-11-05/";
const JOBS: &str = "/123456789012/jobs";

/// A response, with its request id replaced by `ID`.
#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    content_type: String,
    pub body: String,
}

impl Answer {
    /// Returns the raw content of each element with this name.
    pub fn all(&self, name: &str) -> Vec<&str> {
        let (start, end) = (format!("<{name}>"), format!("</{name}>"));
        self.body.split(&start).skip(1).map(|rest| rest.split_once(&end).unwrap().0).collect()
    }

    #[track_caller]
    pub fn one(&self, name: &str) -> &str {
        let [content] = self.all(name)[..] else { panic!("expected one {name} in {self:?}") };
        content
    }

    #[track_caller]
    fn error(&self) -> (u16, &str, &str) {
        (self.status, self.one("Code"), self.one("Message"))
    }

    fn json(&self) -> Value {
        assert_eq!(self.content_type, "application/json");
        serde_json::from_str(&self.body).unwrap()
    }
}

pub fn post(path: &str) -> http::request::Builder {
    http::Request::post(path).header("content-type", FORM)
}

pub async fn answer(sqs: &Sqs, request: http::request::Builder, body: impl AsRef<[u8]>) -> Answer {
    let response = sqs.handle(request.body(body).unwrap()).await;
    let header = |name| response.headers().get(name).map(|value| value.to_str().unwrap());
    let body = str::from_utf8(response.body()).unwrap();
    Answer {
        status: response.status().as_u16(),
        content_type: header("content-type").unwrap().into(),
        body: header("x-amzn-requestid").map_or(body.into(), |id| body.replace(id, "ID")),
    }
}

/// Posts `Action=` followed by `form`.
pub async fn call(sqs: &Sqs, form: &str) -> Answer {
    answer(sqs, post("/"), format!("Action={form}")).await
}

/// Percent-encodes every byte.
pub fn encode(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

fn with_jobs() -> Sqs {
    let sqs = Sqs::new();
    sqs.create_queue("jobs", []).unwrap();
    sqs
}

fn envelope(action: &str, result: &str) -> String {
    format!(
        "<{action}Response xmlns=\"{NAMESPACE}\">{result}\
         <ResponseMetadata><RequestId>ID</RequestId></ResponseMetadata></{action}Response>"
    )
}

/// Makes a call, and checks its whole reply. `result` is `None` for an action with no output.
async fn expect(sqs: &Sqs, form: &str, result: Option<&str>) {
    let action = form.split('&').next().unwrap();
    let result = result.map_or(String::new(), |result| match result {
        "" => format!("<{action}Result/>"),
        _ => format!("<{action}Result>{result}</{action}Result>"),
    });
    let answer = call(sqs, form).await;
    assert_eq!(answer.body, envelope(action, &result));
    assert_eq!((answer.status, &*answer.content_type), (200, "text/xml"));
}

fn sent_bodies(sqs: &Sqs, queue: &str) -> Vec<String> {
    sqs.sent(queue).iter().map(|message| message.text().unwrap().into()).collect()
}

#[tokio::test(start_paused = true)]
async fn every_action_has_its_flattened_form_and_reply() {
    let sqs = Sqs::new();
    let url = |name| format!("<QueueUrl>{}</QueueUrl>", sqs.queue_url(name));
    let failed = sqs.queue_arn("failed");
    let policy = encode(&json!({"deadLetterTargetArn": failed, "maxReceiveCount": 1}).to_string());
    let on_jobs = async |action: &str, form: &str, result: Option<&str>| {
        expect(&sqs, &format!("{action}&QueueUrl=jobs&{form}"), result).await;
    };

    expect(&sqs, "ListQueues&Version=2012-11-05", Some("")).await;
    expect(&sqs, "CreateQueue&QueueName=failed", Some(&url("failed"))).await;
    let create = format!(
        "CreateQueue&QueueName=jobs&Attribute.1.Name=RedrivePolicy&Attribute.1.Value={policy}\
         &Tag.1.Key=a&Tag.1.Value=1"
    );
    expect(&sqs, &create, Some(&url("jobs"))).await;
    expect(&sqs, "GetQueueUrl&QueueName=jobs", Some(&url("jobs"))).await;
    expect(&sqs, "ListQueues", Some(&(url("failed") + &url("jobs")))).await;
    let token = encode(call(&sqs, "ListQueues&MaxResults=1").await.one("NextToken"));
    expect(&sqs, &format!("ListQueues&NextToken={token}"), Some(&url("jobs"))).await;
    expect(&sqs, "ListDeadLetterSourceQueues&QueueUrl=failed", Some(&url("jobs"))).await;

    on_jobs("TagQueue", "Tag.1.Key=b&Tag.1.Value=2&Tag.2.Key=c&Tag.2.Value=3", None).await;
    on_jobs("UntagQueue", "TagKey.1=b", None).await;
    let tags = "<Tag><Key>a</Key><Value>1</Value></Tag><Tag><Key>c</Key><Value>3</Value></Tag>";
    on_jobs("ListQueueTags", "", Some(tags)).await;

    let set = "Attribute.1.Name=VisibilityTimeout&Attribute.1.Value=7";
    on_jobs("SetQueueAttributes", set, None).await;
    let timeout = "<Attribute><Name>VisibilityTimeout</Name><Value>7</Value></Attribute>";
    on_jobs("GetQueueAttributes", "AttributeName.1=VisibilityTimeout", Some(timeout)).await;
    let grant = "Label=l&AWSAccountId.1=111122223333&ActionName.1=SendMessage";
    on_jobs("AddPermission", grant, None).await;
    let granted = call(&sqs, "GetQueueAttributes&QueueUrl=jobs&AttributeName.1=Policy").await;
    assert!(granted.one("Value").contains("111122223333:root&quot;"), "{granted:?}");
    on_jobs("RemovePermission", "Label=l", None).await;

    call(&sqs, "SendMessage&QueueUrl=jobs&MessageBody=a").await.one("SendMessageResult");
    let entries = (1..=4).map(|n| {
        let entry = format!("SendMessageBatchRequestEntry.{n}");
        format!("&{entry}.Id=e{n}&{entry}.MessageBody=b{n}")
    });
    let sent = format!("SendMessageBatch&QueueUrl=jobs{}", entries.collect::<String>());
    let sent = call(&sqs, &sent).await;
    assert_eq!(sent.all("SendMessageBatchResultEntry").len(), 4);
    assert_eq!((sent.all("Id"), sent.all("MessageId").len()), (vec!["e1", "e2", "e3", "e4"], 4));

    let received = call(&sqs, "ReceiveMessage&QueueUrl=jobs&MaxNumberOfMessages=10").await;
    assert_eq!(received.all("Message").len(), 5);
    let receipts: Vec<_> = received.all("ReceiptHandle").into_iter().map(encode).collect();
    on_jobs("DeleteMessage", &format!("ReceiptHandle={}", receipts[0]), None).await;
    let release = format!("ReceiptHandle={}&VisibilityTimeout=0", receipts[1]);
    on_jobs("ChangeMessageVisibility", &release, None).await;
    for (action, receipt) in ["DeleteMessageBatch", "ChangeMessageVisibilityBatch"].iter().zip(2..)
    {
        let (entry, receipt) = (format!("{action}RequestEntry"), &receipts[receipt]);
        let form = format!(
            "{entry}.1.Id=a&{entry}.1.ReceiptHandle={receipt}&{entry}.1.VisibilityTimeout=0\
             &{entry}.2.Id=b"
        );
        let result = format!(
            "<{action}ResultEntry><Id>a</Id></{action}ResultEntry><BatchResultErrorEntry><Id>b</Id>\
             <SenderFault>true</SenderFault><Code>MissingParameter</Code><Message>The request must \
             contain the parameter ReceiptHandle.</Message></BatchResultErrorEntry>"
        );
        on_jobs(action, &form, Some(&result)).await;
    }
    on_jobs("ReceiveMessage", "", Some("")).await;
    assert_eq!((sqs.deleted("jobs").len(), sqs.dead_lettered("jobs").len()), (2, 2));

    let start = format!("StartMessageMoveTask&SourceArn={failed}&MaxNumberOfMessagesPerSecond=1");
    let task = encode(call(&sqs, &start).await.one("TaskHandle"));
    let tasks = call(&sqs, &format!("ListMessageMoveTasks&SourceArn={failed}")).await;
    assert!(tasks.one("ListMessageMoveTasksResultEntry").contains("<Status>RUNNING</Status>"));
    let moved = "<ApproximateNumberOfMessagesMoved>0</ApproximateNumberOfMessagesMoved>";
    expect(&sqs, &format!("CancelMessageMoveTask&TaskHandle={task}"), Some(moved)).await;
    on_jobs("PurgeQueue", "", None).await;
    on_jobs("DeleteQueue", "", None).await;

    let called: BTreeSet<_> = sqs.calls().iter().map(|call| call.action().to_owned()).collect();
    assert_eq!(called.len(), Action::ALL.len());
}

#[tokio::test]
async fn message_attributes_and_digests_agree_with_the_json_protocol() {
    let jobs = standard().await;
    let form = format!(
        "SendMessage&QueueUrl=jobs&MessageBody=m\
         &MessageAttribute.1.Name=n&MessageAttribute.1.Value.DataType=Number\
         &MessageAttribute.1.Value.StringValue=007\
         &MessageAttribute.2.Name=b&MessageAttribute.2.Value.DataType=Binary\
         &MessageAttribute.2.Value.BinaryValue=MTIz\
         &MessageSystemAttribute.1.Name=AWSTraceHeader\
         &MessageSystemAttribute.1.Value.DataType=String\
         &MessageSystemAttribute.1.Value.StringValue={TRACE}"
    );
    let sent = call(&jobs.sqs, &form).await;
    let form = "ReceiveMessage&QueueUrl=jobs&VisibilityTimeout=0&MessageAttributeName.1=b";
    for name in ["AttributeName.1", "MessageSystemAttributeName.1", "AttributeName"] {
        let received = call(&jobs.sqs, &format!("{form}&{name}=AWSTraceHeader")).await;
        let header = format!("<Name>AWSTraceHeader</Name><Value>{TRACE}</Value>");
        assert_eq!(received.one("Attribute"), header);
        assert_eq!(
            received.one("MessageAttribute"),
            "<Name>b</Name><Value><DataType>Binary</DataType><BinaryValue>MTIz</BinaryValue></Value>"
        );
    }
    let message = jobs.take().await;
    assert_eq!(message.message_attributes().unwrap()["b"], typed("Binary", "123"));
    assert_eq!(message.message_id(), Some(sent.one("MessageId")));
    assert_eq!(message.md5_of_body(), Some(sent.one("MD5OfMessageBody")));
    assert_eq!(message.md5_of_message_attributes(), Some(sent.one("MD5OfMessageAttributes")));
}

#[tokio::test]
async fn text_survives_exactly() {
    let jobs = standard().await;
    let body = "<a b=\"c\">&amp;&#13;]]>'\r\n\t é\u{fffd}\u{1f408} 1+1%";
    call(&jobs.sqs, &format!("SendMessage&QueueUrl=jobs&MessageBody={}", encode(body))).await;
    let received = call(&jobs.sqs, "ReceiveMessage&QueueUrl=jobs&VisibilityTimeout=0").await;
    assert_eq!(
        received.one("Body"),
        "&lt;a b=&quot;c&quot;&gt;&amp;amp;&amp;#13;]]&gt;'&#xD;\n\t é\u{fffd}\u{1f408} 1+1%"
    );
    let message = jobs.take().await;
    assert_eq!(message.body(), Some(body));
    assert_eq!(message.md5_of_body(), Some(received.one("MD5OfBody")));
}

#[tokio::test]
async fn an_error_that_quotes_the_request_is_still_xml() {
    let answer = call(&Sqs::new(), "%3C/Message%3E%00%EF%BF%BF").await;
    let message = "The action &lt;/Message&gt;\u{fffd}\u{fffd} is not valid for this endpoint.";
    assert_eq!(answer.error(), (400, "InvalidAction", message));
}

#[tokio::test]
async fn parameters_can_be_in_the_url_and_the_body_wins() {
    let sqs = with_jobs();
    let url = |body| format!("/?Action=SendMessage&QueueUrl=jobs&X-Amz-Date=1&MessageBody={body}");
    answer(&sqs, http::Request::get(url("by+get%2b")), "").await;
    answer(&sqs, http::Request::post(url("007")), "").await;
    answer(&sqs, post(&url("lost")), "MessageBody=a=b&&").await;
    assert_eq!(answer(&sqs, http::Request::put(url("put")), "").await.status, 404);
    assert_eq!(sent_bodies(&sqs, "jobs"), ["by get+", "007", "a=b"]);
}

#[tokio::test]
async fn items_are_ordered_by_index_and_gaps_are_closed() {
    let sqs = with_jobs();
    let entries = [10, 2, 31, 1].map(|n| {
        let entry = format!("SendMessageBatchRequestEntry.{n}");
        format!("&{entry}.MessageBody={n}&{entry}.Id={n}")
    });
    let sent = call(&sqs, &format!("SendMessageBatch&QueueUrl=jobs{}", entries.concat())).await;
    assert_eq!(sent.all("Id"), ["1", "2", "10", "31"]);
    assert_eq!(sent_bodies(&sqs, "jobs"), ["1", "2", "10", "31"]);
}

#[tokio::test]
async fn items_can_have_no_index_and_a_list_can_be_empty() {
    let sqs = with_jobs();
    let set = "SetQueueAttributes&QueueUrl=jobs&Attribute.Name=DelaySeconds&Attribute.Value=3";
    expect(&sqs, set, None).await;
    let get = "GetQueueAttributes&QueueUrl=jobs&AttributeName=";
    let both = call(&sqs, &format!("{get}DelaySeconds&AttributeName=VisibilityTimeout")).await;
    assert_eq!(both.all("Value"), ["30", "3"]);
    expect(&sqs, get, Some("")).await;
    let empty = call(&sqs, "SendMessageBatch&QueueUrl=jobs&Entries=").await;
    assert_eq!(empty.one("Code"), "AWS.SimpleQueueService.EmptyBatchRequest");
}

#[tokio::test]
async fn the_path_names_the_queue_unless_a_parameter_does() {
    let sqs = with_jobs();
    sqs.create_queue("other", []).unwrap();
    let at_jobs = async |form: &str| answer(&sqs, post(JOBS), format!("Action={form}")).await;
    at_jobs("SendMessage&MessageBody=a").await;
    at_jobs("SendMessage&MessageBody=b&QueueUrl=other").await;
    assert_eq!([sent_bodies(&sqs, "jobs"), sent_bodies(&sqs, "other")], [["a"], ["b"]]);

    let found = at_jobs("GetQueueUrl&QueueName=other").await;
    assert_eq!(found.one("QueueUrl"), sqs.queue_url("other"));
    for action in ["CreateQueue", "ListQueues"] {
        let message = format!("The action {action} is not valid for this endpoint.");
        let answer = at_jobs(&format!("{action}&QueueName=new")).await;
        assert_eq!(answer.error(), (400, "InvalidAction", &*message));
    }
}

#[tokio::test]
async fn an_error_has_its_query_code_and_status() {
    let sqs = with_jobs();
    let missing = call(&sqs, "PurgeQueue&QueueUrl=absent").await;
    let body = format!(
        "<ErrorResponse xmlns=\"{NAMESPACE}\"><Error><Type>Sender</Type><Code>{NO_QUEUE}</Code>\
         <Message>The specified queue does not exist for this wsdl version.</Message><Detail/>\
         </Error><RequestId>ID</RequestId></ErrorResponse>"
    );
    assert_eq!((missing.status, &*missing.content_type, missing.body), (400, "text/xml", body));

    let receipt = call(&sqs, "DeleteMessage&QueueUrl=jobs&ReceiptHandle=x").await;
    let message = "The input receipt handle &quot;x&quot; is not a valid receipt handle.";
    assert_eq!(receipt.error(), (404, "ReceiptHandleIsInvalid", message));

    sqs.fault(Action::PurgeQueue).queue("jobs").refuse(Refusal::Internal);
    let fault = call(&sqs, "PurgeQueue&QueueUrl=jobs").await;
    assert_eq!((fault.status, fault.one("Type")), (500, "Receiver"));
    sqs.fault(Action::PurgeQueue).lose_reply();
    assert_eq!(call(&sqs, "PurgeQueue&QueueUrl=jobs").await.one("Code"), "RequestTimeout");
}

#[tokio::test]
async fn an_unknown_or_missing_action_is_refused_as_its_service_does() {
    let sqs = Sqs::new();
    let body = "<ErrorResponse xmlns=\"http://webservices.amazon.com/AWSFault/2005-15-09\"><Error>\
        <Type>Sender</Type><Code>InvalidAction</Code><Message>Could not find operation ListQueues \
        for version 2010-03-31</Message></Error><RequestId>ID</RequestId></ErrorResponse>";
    assert_eq!(call(&sqs, "ListQueues&Version=2010-03-31").await.body, body);
    let scope = "AWS4-HMAC-SHA256 Credential=test/20270102/us-east-1/sns/aws4_request";
    let signed = post("/").header("authorization", scope);
    assert_eq!(answer(&sqs, signed, "Action=ListQueues").await.body, body);

    let nameless = answer(&sqs, post(JOBS).header("accept", "application/json"), "A=b").await;
    assert_eq!((nameless.status, &*nameless.body), (404, "<UnknownOperationException/>\n"));
}

#[tokio::test]
async fn a_client_that_accepts_json_gets_the_xml_structure_as_json() {
    let sqs = with_jobs();
    let json = async |form: &str| {
        let request = post("/").header("accept", "application/json");
        answer(&sqs, request, format!("QueueUrl=jobs&Action={form}")).await
    };
    let result = async |action: &str, form: &str| {
        let mut reply = json(&format!("{action}&{form}")).await.json();
        reply[format!("{action}Response")][format!("{action}Result")].take()
    };
    assert_eq!(
        json("PurgeQueue").await.json(),
        json!({"PurgeQueueResponse": {"ResponseMetadata": {"RequestId": "ID"}}})
    );
    let urls = json!({"queueUrls": [sqs.queue_url("jobs")], "NextToken": null});
    assert_eq!(result("ListQueues", "").await, urls);
    let attributes = json!({"Attributes": [{"Name": "DelaySeconds", "Value": "0"}]});
    assert_eq!(result("GetQueueAttributes", "AttributeName.1=DelaySeconds").await, attributes);
    assert_eq!(result("ReceiveMessage", "").await, json!({"messages": null}));

    result("SendMessage", "MessageBody=%3C%22").await;
    let message = &result("ReceiveMessage", "").await["messages"][0];
    assert_eq!((&message["Body"], message.get("Attributes")), (&json!("<\""), Some(&Value::Null)));

    let refused = json("Shout").await;
    let message = "The action Shout is not valid for this endpoint.";
    let error = json!({"Type": "Sender", "Code": "InvalidAction", "Message": message});
    assert_eq!((refused.status, refused.json()), (400, json!({"Error": error, "RequestId": "ID"})));
}

#[tokio::test]
async fn a_malformed_parameter_is_named_and_nothing_is_sent() {
    let sqs = with_jobs();
    let deep = format!("{}=1", "a.".repeat(100_000));
    let many = "a&".repeat(1_000_000);
    for (form, cause) in [
        ("MessageBody=100%", "MessageBody is not percent-encoded"),
        ("MessageBody=%zz", "MessageBody is not percent-encoded"),
        ("MessageBody=%FF", "MessageBody is not percent-encoded UTF-8"),
        ("MessageGroupId.1=g", "MessageGroupId is malformed: expected a single value"),
        ("DelaySeconds=soon", "DelaySeconds is malformed"),
        ("DelaySeconds=4294967296", "DelaySeconds is malformed"),
        ("MessageAttribute.0.Name=k", "MessageAttribute.0 is malformed: expected an index"),
        ("MessageAttribute.x.Name=k", "MessageAttribute.x is malformed: expected an index"),
        ("MessageAttribute.1.Value.DataType=String", "MessageAttribute.1 is malformed"),
        (
            "MessageAttribute.1.Name=k&MessageAttribute.1.Value.BinaryValue=!",
            "MessageAttribute.1.Value.BinaryValue is malformed: Invalid base64",
        ),
        (&deep, "more than 32 parts"),
        (&many, "at most 10000 parameters"),
    ] {
        let answer = call(&sqs, &format!("SendMessage&QueueUrl=jobs&MessageBody=m&{form}")).await;
        let (status, code, message) = answer.error();
        assert!((status, code) == (400, "MalformedInput") && message.contains(cause), "{answer:?}");
    }
    let binary = answer(&sqs, post(JOBS), b"Action=SendMessage&MessageBody=\xff").await;
    assert_eq!(binary.error(), (400, "MalformedInput", "The request is not UTF-8."));
    assert!(sqs.report().contains("A request was refused. The request is not UTF-8."));
    assert!(sqs.sent("jobs").is_empty());
}

#[tokio::test]
async fn the_limits_on_size_and_length_are_those_of_the_json_protocol() {
    let sqs = with_jobs();
    let send = "SendMessage&QueueUrl=jobs&MessageBody=";
    assert_eq!(call(&sqs, &format!("{send}{}", "%3C".repeat(MIB))).await.status, 200);
    let too_large = call(&sqs, &format!("{send}{}", "x".repeat(Sqs::MAX_REQUEST_SIZE))).await;
    assert_eq!((too_large.status, too_large.one("Code")), (413, "RequestEntityTooLarge"));
    let long_poll = format!("{JOBS}?Action=ReceiveMessage&Padding={}", "x".repeat(20_000));
    assert_eq!(answer(&sqs, http::Request::get(long_poll), "").await.status, 413);

    let entries = (1..=500).map(|n| format!("&DeleteMessageBatchRequestEntry.{n}.Id={n}"));
    let batch = format!("DeleteMessageBatch&QueueUrl=jobs{}", entries.collect::<String>());
    let message = "Maximum number of entries per request are 10. You have sent 500.";
    assert_eq!(call(&sqs, &batch).await.one("Message"), message);
}

#[cfg(feature = "server")]
#[tokio::test]
async fn the_server_answers_and_refuses_in_xml() {
    use std::io::{Read, Write};

    let sqs = with_jobs();
    let server = sqs.serve(0).await.unwrap();
    let exchange = |line: &str, rest: &str| {
        let mut stream = std::net::TcpStream::connect(server.local_addr()).unwrap();
        let request = format!("{line} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n{rest}");
        stream.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    };
    let send = format!("GET {JOBS}?Action=SendMessage&MessageBody=m");
    assert!(exchange(&send, "\r\n").contains("<SendMessageResult>"));
    let from_page = exchange(&send, "sec-fetch-site: cross-site\r\n\r\n");
    assert!(from_page.contains("<Code>AccessDenied</Code>"), "{from_page}");
    assert_eq!(sent_bodies(&sqs, "jobs"), ["m"]);
}
