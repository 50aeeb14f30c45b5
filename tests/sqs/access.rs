use crate::support::*;
use inqueue::sqs::{Action, PolicyKind, Principal, Reason};
use inqueue::{Error, Subscription};

const OWN_ACCOUNT: &str = "123456789012";
const OTHER_ACCOUNT: &str = "111122223333";
const DENIED: &str = "AccessDenied";

fn policy(statements: Value) -> String {
    json!({"Version": "2012-10-17", "Statement": statements}).to_string()
}

fn statement(effect: &str, principal: Value, action: &str) -> Value {
    json!({"Sid": effect, "Effect": effect, "Principal": principal, "Action": action, "Resource": "*"})
}

fn with(mut statement: Value, element: &str, value: Value) -> Value {
    let members = statement.as_object_mut().unwrap();
    members.remove(element.trim_start_matches("Not"));
    members.insert(element.into(), value);
    statement
}

fn bare(account: &str) -> Principal {
    Principal::role(account, "worker").unwrap()
}

fn allowed(account: &str, action: &str) -> Principal {
    bare(account)
        .policy(policy(json!({"Effect": "Allow", "Action": action, "Resource": "*"})))
        .unwrap()
}

fn bucket(name: &str, account: &str) -> Principal {
    let s3 = Principal::service("s3.amazonaws.com").unwrap();
    s3.source_arn(format!("arn:aws:s3:::{name}")).unwrap().source_account(account).unwrap()
}

impl Queue {
    async fn under(statements: Value) -> Self {
        let attributes = [("Policy", &*policy(statements)), ("SqsManagedSseEnabled", "false")];
        Self::new(&Sqs::new(), "jobs", &attributes).await
    }

    fn used_by(&self, principal: &Principal) -> Self {
        Self { client: self.sqs.client_as(principal), ..self.clone() }
    }

    /// Returns whether a send succeeds, and asserts that `explain` predicted it.
    async fn can_send(&self, principal: &Principal) -> bool {
        let foreseen = self.sqs.explain(principal, Action::SendMessage, &self.name);
        match self.used_by(principal).message("m").send().await {
            Ok(_) => assert!(foreseen.is_allowed()),
            refusal => {
                refused(refusal).is(DENIED, &foreseen.to_string());
                assert_eq!(self.sqs.last_denial().unwrap(), foreseen);
            }
        }
        foreseen.is_allowed()
    }
}

#[tokio::test]
async fn a_denial_uses_the_sqs_wording_and_changes_nothing() {
    let jobs = Queue::under(statement("Deny", json!("*"), "sqs:PurgeQueue")).await;
    let text = |account: &str, ending: &str| {
        format!(
            "User: arn:aws:sts::{account}:assumed-role/worker/inqueue is not authorized to \
             perform: sqs:sendmessage on resource: {} because no {ending}-based policy allows the \
             sqs:sendmessage action",
            jobs.arn
        )
    };
    let refusal = refused(jobs.used_by(&bare(OWN_ACCOUNT)).message("m").send().await);
    refusal.is(DENIED, &text(OWN_ACCOUNT, "identity"));
    assert_eq!(
        (refusal.status, &*refusal.shape),
        (403, "com.amazon.coral.service#AccessDeniedException")
    );
    let batch = jobs.used_by(&bare(OTHER_ACCOUNT)).batch([entry("a", "m")]);
    refused(batch.send().await).is(DENIED, &text(OTHER_ACCOUNT, "resource"));
    assert_eq!(jobs.counts().await, [0, 0, 0]);

    let purge = refused(jobs.client.purge_queue().queue_url(&jobs.url).send().await);
    assert!(purge.message.ends_with("jobs with an explicit deny in a resource-based policy"));
    assert_eq!(jobs.sqs.last_denial().unwrap().sid(), Some("Deny"));
    jobs.native().purge().unwrap();
}

#[tokio::test]
async fn each_kind_of_caller_needs_the_right_policies() {
    let role = |account| json!({"AWS": format!("arn:aws:iam::{account}:role/worker")});
    let callers = [
        bare(OWN_ACCOUNT),
        allowed(OWN_ACCOUNT, "sqs:*"),
        bare(OTHER_ACCOUNT),
        allowed(OTHER_ACCOUNT, "sqs:*"),
        bucket("uploads", OWN_ACCOUNT),
        Principal::anonymous(),
    ];
    let cases = [
        (json!({"AWS": "999999999999"}), "-x----"),
        (json!({"AWS": OWN_ACCOUNT}), "-x----"),
        (role(OWN_ACCOUNT), "xx----"),
        (
            json!({"AWS": format!("arn:aws:sts::{OWN_ACCOUNT}:assumed-role/worker/inqueue")}),
            "xx----",
        ),
        (json!({"AWS": format!("arn:aws:iam::{OTHER_ACCOUNT}:root")}), "-x-x--"),
        (role(OTHER_ACCOUNT), "-x-x--"),
        (json!({"Service": "sns.amazonaws.com"}), "-x----"),
        (json!({"Service": "s3.amazonaws.com", "AWS": OTHER_ACCOUNT}), "-x-xx-"),
        (json!("*"), "xx-xxx"),
        (json!({"AWS": "*"}), "xx-xxx"),
    ];
    for (principal, expected) in cases {
        let jobs = Queue::under(statement("Allow", principal.clone(), "sqs:SendMessage")).await;
        for (caller, expected) in callers.iter().zip(expected.chars()) {
            assert_eq!(jobs.can_send(caller).await, expected == 'x', "{principal} {caller:?}");
        }
    }
}

#[tokio::test]
async fn a_deny_in_either_policy_wins_in_any_position() {
    let [allow, deny] = ["Allow", "Deny"].map(|effect| statement(effect, json!("*"), "sqs:Send*"));
    for (statements, index) in [(json!([allow, deny]), 1), (json!([deny, allow]), 0)] {
        let jobs = Queue::under(statements).await;
        assert!(!jobs.can_send(&allowed(OWN_ACCOUNT, "*")).await);
        let denial = jobs.sqs.last_denial().unwrap();
        assert_eq!(
            denial.statement().map(|it| (it.policy, it.index)),
            Some((PolicyKind::Queue, index))
        );
    }
    let jobs = Queue::under(allow).await;
    let barred = policy(json!({"Effect": "Deny", "Action": "sqs:*", "Resource": jobs.arn}));
    assert!(!jobs.can_send(&allowed(OWN_ACCOUNT, "*").policy(barred).unwrap()).await);
    let denial = jobs.sqs.last_denial().unwrap();
    assert_eq!(denial.statement().unwrap().policy, PolicyKind::Identity(1));
    assert!(denial.to_string().ends_with("an explicit deny in an identity-based policy"));
}

#[tokio::test]
async fn a_batch_is_authorized_as_its_single_action() {
    let jobs = standard().await;
    for (single, batch) in [
        ("sqs:SendMessage", Action::SendMessageBatch),
        ("sqs:DeleteMessage", Action::DeleteMessageBatch),
        ("sqs:ChangeMessageVisibility", Action::ChangeMessageVisibilityBatch),
    ] {
        assert!(jobs.sqs.explain(&allowed(OWN_ACCOUNT, single), batch, "jobs").is_allowed());
        assert!(
            !jobs
                .sqs
                .explain(&allowed(OWN_ACCOUNT, &format!("sqs:{batch}")), batch, "jobs")
                .is_allowed()
        );
    }
    jobs.used_by(&allowed(OWN_ACCOUNT, "sqs:SendMessage"))
        .batch([entry("a", "m")])
        .send()
        .await
        .unwrap();
}

#[tokio::test]
async fn every_action_is_authorized_and_twelve_never_cross_accounts() {
    let jobs = Queue::under(statement("Allow", json!({"AWS": OTHER_ACCOUNT}), "sqs:*")).await;
    let task = json!({"taskId": "t", "sourceArn": jobs.arn}).to_string();
    let task = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, task);
    let body =
        json!({"QueueUrl": "jobs", "QueueName": "jobs", "SourceArn": jobs.arn, "TaskHandle": task});
    let mut owners_alone = 0;
    for &action in Action::ALL {
        let is_denied = async |caller| {
            let request = request(action.name()).extension(caller).body(body.to_string());
            jobs.sqs.handle(request.unwrap()).await.status() == 403
        };
        assert!(is_denied(bare(OWN_ACCOUNT)).await, "{action}");
        if is_denied(allowed(OTHER_ACCOUNT, "*")).await {
            assert_eq!(jobs.sqs.last_denial().unwrap().reason, Reason::OwnerOnly);
            owners_alone += 1;
        }
    }
    assert_eq!(owners_alone, 12);
}

#[tokio::test]
async fn add_permission_lets_another_account_find_and_use_the_queue() {
    let jobs = standard().await;
    let partner = jobs.used_by(&allowed(OTHER_ACCOUNT, "sqs:*"));
    let grant =
        jobs.client.add_permission().queue_url(&jobs.url).label("p").aws_account_ids(OTHER_ACCOUNT);
    grant.actions("GetQueueUrl").actions("ReceiveMessage").send().await.unwrap();

    let find = || partner.client.get_queue_url().queue_name("jobs");
    refused(find().send().await).has(NO_QUEUE);
    find().queue_owner_aws_account_id(OWN_ACCOUNT).send().await.unwrap();
    jobs.send(&["m"]).await;
    refused(partner.delete(&partner.take().await).await).has(DENIED);

    jobs.client.remove_permission().queue_url(&jobs.url).label("p").send().await.unwrap();
    refused(partner.poll().send().await).has(DENIED);
}

#[tokio::test]
async fn elements_take_wildcards_and_can_be_inverted() {
    let base = statement("Allow", json!("*"), "sqs:SendMessage");
    for (element, value, expected) in [
        ("Action", json!("SQS:send*"), true),
        ("Action", json!("sqs:SendMessag?"), true),
        ("Action", json!(["sqs:Send", "sns:*"]), false),
        ("NotAction", json!("sqs:Receive*"), true),
        ("NotAction", json!(["sqs:Receive*", "sqs:SendMessage"]), false),
        ("Resource", json!("arn:aws:sqs:*:j?bs"), true),
        ("Resource", json!("arn:aws:sqs:*:Jobs"), false),
        ("NotResource", json!("arn:aws:sqs:*:other"), true),
        ("NotResource", json!("*:jobs"), false),
    ] {
        let jobs = Queue::under(with(base.clone(), element, value.clone())).await;
        assert_eq!(
            jobs.can_send(&bucket("uploads", OWN_ACCOUNT)).await,
            expected,
            "{element} {value}"
        );
    }
}

#[tokio::test]
async fn conditions_follow_their_operators() {
    let caller = bucket("uploads", OWN_ACCOUNT).context("aws:SourceIp", "192.0.2.7").unwrap();
    let (size, absent) = ("aws:ResourceTag/size", "aws:SourceVpce");
    let cases = [
        ("StringEquals", "AWS:resourcetag/TEAM", json!(["x", "Video"]), true),
        ("StringEquals", "aws:ResourceTag/team", json!("video"), false),
        ("StringEqualsIgnoreCase", "aws:ResourceTag/team", json!("VIDEO"), true),
        ("StringNotEquals", "aws:ResourceTag/team", json!(["x", "Video"]), false),
        ("StringNotEqualsIgnoreCase", "aws:ResourceTag/team", json!(["x", "y"]), true),
        ("StringLike", "aws:RequestedRegion", json!("us-*-?"), true),
        ("StringNotLike", "aws:ResourceAccount", json!("1234*"), false),
        ("ArnEquals", "aws:SourceArn", json!("arn:aws:s3:*:*:up*"), true),
        ("ArnLike", "aws:SourceArn", json!("arn:aws:s3:*"), true),
        ("ArnLike", "aws:SourceArn", json!("arn:*:*:*:s3:*"), false),
        ("ArnNotLike", "aws:SourceArn", json!("arn:aws:s3:::other"), true),
        ("Bool", "aws:SecureTransport", json!("True"), true),
        ("Bool", "aws:PrincipalIsAWSService", json!(false), false),
        ("NumericEquals", size, json!("10.0"), true),
        ("NumericNotEquals", size, json!(10), false),
        ("NumericLessThan", size, json!(10), false),
        ("NumericLessThanEquals", size, json!(10), true),
        ("NumericGreaterThan", size, json!(9.5), true),
        ("NumericGreaterThanEquals", "aws:ResourceTag/team", json!(0), false),
        ("DateGreaterThan", "aws:CurrentTime", json!("2020-01-01"), true),
        ("DateLessThan", "aws:CurrentTime", json!("2020-01-01T00:00Z"), false),
        ("StringLike", "aws:CurrentTime", json!("2???-??-??T??:??:??Z"), true),
        ("NumericGreaterThan", "aws:EpochTime", json!(1_577_836_800), true),
        ("DateEquals", "aws:ResourceTag/due", json!("2030-01-01T02:00:00+02:00"), true),
        ("IpAddress", "aws:SourceIp", json!(["2001:db8::/32", "192.0.2.0/24"]), true),
        ("NotIpAddress", "aws:SourceIp", json!("192.0.2.7"), false),
        ("StringEquals", absent, json!("x"), false),
        ("StringNotEquals", absent, json!("x"), true),
        ("StringEqualsIfExists", absent, json!("x"), true),
        ("StringEqualsIfExists", size, json!("x"), false),
        ("ForAllValues:StringEquals", absent, json!("x"), true),
        ("ForAnyValue:StringNotEquals", absent, json!("x"), false),
        ("Null", absent, json!(true), true),
        ("Null", absent, json!("false"), false),
        ("Null", size, json!("false"), true),
    ];
    let jobs = standard().await;
    let tag = jobs.client.tag_queue().queue_url(&jobs.url).tags("Team", "Video").tags("size", "10");
    tag.tags("due", "2030-01-01").send().await.unwrap();
    for (operator, key, value, expected) in cases {
        let condition = json!({operator: {key: value}});
        let allow = with(statement("Allow", json!("*"), "*"), "Condition", condition.clone());
        jobs.set(&[("Policy", &policy(allow))]).await.unwrap();
        assert_eq!(jobs.can_send(&caller).await, expected, "{condition}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_current_time_comes_from_the_broker_clock() {
    let jobs = standard().await;
    let end = jobs.sqs.broker().clock().now() + Duration::from_secs(60);
    let condition =
        json!({"DateLessThan": {"aws:CurrentTime": humantime::format_rfc3339(end).to_string()}});
    let allow = with(statement("Allow", json!("*"), "*"), "Condition", condition);
    jobs.set(&[("Policy", &policy(allow))]).await.unwrap();
    jobs.set(&[("SqsManagedSseEnabled", "true")]).await.unwrap();
    assert!(!jobs.can_send(&Principal::anonymous()).await);
    assert_eq!(jobs.sqs.last_denial().unwrap().reason, Reason::Encrypted);
    jobs.set(&[("SqsManagedSseEnabled", "false")]).await.unwrap();
    assert!(jobs.can_send(&Principal::anonymous()).await);
    pass(61).await;
    assert!(!jobs.can_send(&Principal::anonymous()).await);
}

#[tokio::test]
async fn creating_with_tags_needs_tag_queue_and_conditions_see_the_requests_tags() {
    let sqs = Sqs::new();
    let create = |caller| sqs.client_as(caller).create_queue().queue_name("jobs");
    let creator = allowed(OWN_ACCOUNT, "sqs:CreateQueue");
    let refusal = refused(create(&creator).tags("team", "video").send().await);
    assert!(refusal.message.contains("sqs:tagqueue") && sqs.broker().list("").is_empty());

    let condition = json!({
        "StringEqualsIfExists": {"aws:RequestTag/team": "video"},
        "ForAllValues:StringEquals": {"aws:TagKeys": ["team", "size"]},
    });
    let tagging = json!({"Effect": "Allow", "Action": "sqs:*TagQueue", "Resource": "*", "Condition": condition});
    let tagger = creator.clone().policy(policy(tagging)).unwrap();
    refused(create(&tagger).tags("team", "audio").send().await).has(DENIED);
    refused(create(&tagger).tags("team", "video").tags("other", "x").send().await).has(DENIED);
    create(&tagger).tags("team", "video").send().await.unwrap();

    let untag = |key| sqs.client_as(&tagger).untag_queue().queue_url("jobs").tag_keys(key).send();
    refused(untag("other").await).has(DENIED);
    untag("team").await.unwrap();
}

#[tokio::test]
async fn a_policy_means_the_same_however_it_is_written() {
    let (arrays, bare) = (include_str!("policies/arrays.json"), include_str!("policies/bare.json"));
    let partner = allowed(OTHER_ACCOUNT, "sqs:*");
    let in_the_clear = partner.clone().context("aws:SecureTransport", false).unwrap();
    for text in [arrays, bare, &arrays.replace('\n', "\r\n")] {
        let jobs = Queue::new(&Sqs::new(), "jobs", &[("Policy", text)]).await;
        assert!(jobs.can_send(&bucket("uploads", OWN_ACCOUNT)).await);
        assert!(!jobs.can_send(&bucket("uploads", OTHER_ACCOUNT)).await);
        assert!(!jobs.can_send(&bucket("uploads-2", OWN_ACCOUNT)).await);
        assert!(!jobs.can_send(&partner).await);
        let deleting = |caller| jobs.sqs.explain(caller, Action::DeleteMessage, "jobs");
        assert_eq!(deleting(&partner).sid(), Some("Partner"));
        assert_eq!(deleting(&in_the_clear).sid(), Some("TlsOnly"));
    }
}

#[tokio::test]
async fn a_malformed_policy_is_rejected_with_its_cause() {
    let jobs = standard().await;
    let base = statement("Deny", json!("*"), "sqs:SendMessage");
    let element = |name, value| policy(with(base.clone(), name, value));
    let condition = |value| element("Condition", value);
    let cases = [
        (condition(json!({"stringequals": {"aws:SourceVpc": "x"}})), "stringequals"),
        (condition(json!({"ForNone:StringLike": {"aws:SourceVpc": "x"}})), "ForNone"),
        (condition(json!({"StringEquals": {"aws:SourceVpc": []}})), "empty"),
        (condition(json!({"StringEquals": {"aws:SourceVpc": null}})), "null"),
        (condition(json!({"Bool": {"aws:SecureTransport": "no"}})), "true or false"),
        (condition(json!({"IpAddress": {"aws:SourceIp": "192.0.2.0/33"}})), "range"),
        (condition(json!({"DateLessThan": {"aws:CurrentTime": "01/02/2027"}})), "a time"),
        (condition(json!({"NumericEquals": {"aws:EpochTime": "1,000"}})), "a number"),
        (condition(json!({"DateLessThan": {"aws:EpochTime": 1_800_000_000_000_u64}})), "millis"),
        (element("Conditions", json!({})), "Conditions"),
        (element("Effect", json!("deny")), "Effect"),
        (element("Action", json!("SendMessage")), "sqs:SendMessage"),
        (element("Principal", json!(OTHER_ACCOUNT)), "Principal must"),
        (element("Principal", json!({"Service": "*.amazonaws.com"})), "service name"),
        (policy(json!({"Effect": "Deny", "Action": "*"})), "needs a Principal"),
        (policy(base.clone()).replace("\"Sid\"", "\"NotAction\""), "both"),
        (policy(base.clone()).replace("\"Sid\"", "\"Effect\""), "twice"),
        (policy(base.clone()).replace("2012", "2021"), "Version"),
        ("{".into(), "not valid JSON"),
    ];
    for (text, cause) in cases {
        let refusal = refused(jobs.set(&[("Policy", &text)]).await);
        assert!(refusal.has("InvalidAttributeValue").message.contains(cause), "{refusal:?}");
    }
    assert_eq!(jobs.get("Policy").await, None);
}

#[tokio::test]
async fn a_malformed_principal_is_rejected() {
    let jobs = standard().await;
    for (arn, is_valid) in [
        ("arn:aws:iam::111122223333:user/team/ann", true),
        ("arn:aws:sts::111122223333:federated-user/ann", true),
        ("arn:aws:iam::111122223333:roles/worker", false),
        ("arn:aws:iam::111122223333:role/worker ", false),
        ("arn:aws:iam::111122223333:role/", false),
        ("arn:aws:iam::111122223333:group/team", false),
        ("arn:aws:iam::111122223333:Root", false),
        ("arn:aws:sts::111122223333:role/worker", false),
        ("arn:aws:sts::111122223333:assumed-role/worker", false),
        ("arn:*:iam::111122223333:role/worker", false),
    ] {
        let deny = policy(statement("Deny", json!({"AWS": arn}), "sqs:SendMessage"));
        assert_eq!(jobs.set(&[("Policy", &deny)]).await.is_ok(), is_valid, "{arn}");
    }
}

#[tokio::test]
async fn only_the_sqs_statements_of_an_identity_policy_are_validated() {
    let about = |action: &str| {
        let condition = json!({"StringResembles": {"s3:prefix": "home/*"}});
        policy(
            json!({"Effect": "Allow", "Action": action, "Resource": "*", "Condition": condition}),
        )
    };
    assert!(!standard().await.can_send(&bare(OWN_ACCOUNT).policy(about("s3:*")).unwrap()).await);
    let refusals = [
        bare(OWN_ACCOUNT).policy(about("*")),
        bare(OWN_ACCOUNT).policy(policy(statement("Allow", json!("*"), "*"))),
        bare(OWN_ACCOUNT).policy(policy(json!({"Effect": "Allow", "Action": "*"}))),
        bare(OWN_ACCOUNT)
            .policy(policy(json!({"Effect": "Deny", "Action": "*", "Resource": "jobs"}))),
        bare(OWN_ACCOUNT).policy(json!({"Id": "x".repeat(10_240)}).to_string()),
        Principal::anonymous().policy("{}"),
        bare(OWN_ACCOUNT).context("aws:CurrentTime", 0),
    ];
    assert!(
        refusals.iter().all(|it| matches!(it, Err(Error::InvalidPolicy { .. }))),
        "{refusals:?}"
    );
    let refusals = [
        Principal::role("1234", "worker"),
        Principal::role(OWN_ACCOUNT, "a b"),
        Principal::service("SNS"),
        bare(OWN_ACCOUNT).source_arn("uploads"),
    ];
    assert!(refusals.iter().all(|it| matches!(it, Err(Error::InvalidName { .. }))), "{refusals:?}");
}

#[tokio::test]
async fn a_topic_delivers_as_sns_to_the_queues_that_allow_it() {
    let sqs = Sqs::builder().region("eu-west-1").build().unwrap();
    let [topic, other] = ["uploads", "other"].map(|name| sqs.topic(name).build().unwrap());
    let condition = json!({"ArnEquals": {"aws:SourceArn": topic.arn()}, "StringEquals": {"aws:SourceAccount": OWN_ACCOUNT}});
    let sns = statement("Allow", json!({"Service": "sns.amazonaws.com"}), "sqs:SendMessage");
    let allow = policy(with(sns, "Condition", condition));
    let open = Queue::new(&sqs, "open", &[("Policy", &allow)]).await;
    let shut = Queue::new(&sqs, "shut", &[]).await;
    topic.subscribe(shut.native()).unwrap();
    topic.subscribe(Subscription::new(open.native()).envelope()).unwrap();
    other.subscribe(open.native()).unwrap();

    assert!(other.publish("m").is_err());
    let Err(Error::Undelivered(missed)) = topic.publish("m") else { panic!() };
    let [miss] = missed.misses() else { panic!("{missed}") };
    assert!(miss.queue == "shut" && matches!(miss.error, Error::AccessDenied { .. }));
    let envelope: Value = serde_json::from_str(&open.bodies().await.concat()).unwrap();
    assert_eq!(envelope["TopicArn"], "arn:aws:sns:eu-west-1:123456789012:uploads");

    shut.set(&[("Policy", &allow)]).await.unwrap();
    topic.retry(missed).unwrap();
    assert_eq!(shut.bodies().await, ["m"]);
}

#[cfg(feature = "durable")]
#[tokio::test]
async fn a_stored_policy_is_enforced_after_reopening() {
    let dir = tempfile::tempdir().unwrap();
    let open = || Sqs::with_broker(inqueue::Broker::open(&dir).unwrap());
    let first = open();
    Queue::new(&first, "jobs", &[("Policy", include_str!("policies/bare.json"))]).await;
    first.broker().close().unwrap();

    let jobs = Queue::new(&open(), "jobs", &[]).await;
    assert!(jobs.can_send(&bucket("uploads", OWN_ACCOUNT)).await);
    assert!(!jobs.can_send(&bucket("other", OWN_ACCOUNT)).await);
}

#[tokio::test]
async fn policy_limits_apply_however_the_policy_is_set() {
    let jobs = standard().await;
    let base = statement("Allow", json!("*"), "sqs:SendMessage");
    let element = |name, value| policy(with(base.clone(), name, value));
    let keys = Value::from_iter((0..11).map(|n| (format!("aws:PrincipalTag/{n}"), "x")));
    for (text, code, message) in [
        (
            policy(json!(vec![&base; 21])),
            "OverLimit",
            "21 statements were found in the submitted policy, max allowed is 20",
        ),
        (json!({"Id": "x".repeat(9000)}).to_string(), "OverLimit", "over max allowed size."),
        (element("Action", json!(vec!["sqs:*"; 8])), "OverLimit", "8 actions were found"),
        (
            element("Principal", json!({"AWS": vec![OTHER_ACCOUNT; 51]})),
            "OverLimit",
            "51 principals",
        ),
        (element("Condition", json!({"StringEquals": keys})), "OverLimit", "11 conditions"),
        (element("Action", json!("sqs:SendMessageBatch")), INVALID, "ActionName"),
        (element("NotPrincipal", json!("*")), "InvalidAttributeValue", "only be used with Deny"),
    ] {
        let created = create(&jobs.sqs, "new", &[("Policy", &text)]).send().await;
        for refusal in [refused(created), refused(jobs.set(&[("Policy", &text)]).await)] {
            assert!(refusal.has(code).message.contains(message), "{refusal:?}");
        }
    }
    jobs.set(&[("Policy", &policy(json!(vec![&base; 20])))]).await.unwrap();
}

#[tokio::test]
async fn variables_are_substituted_and_unknown_keys_are_absent() {
    let caller = bare(OWN_ACCOUNT).context("aws:PrincipalTag/queue", "jobs").unwrap();
    let caller = caller.context("aws:userid", "*").unwrap();
    let resource = |name: &str| ("Resource", json!(format!("arn:aws:sqs:*:*:{name}")));
    let condition =
        |operator: &str, key: &str, value: &str| ("Condition", json!({operator: {key: value}}));
    for ((element, value), expected) in [
        (resource("${aws:PrincipalTag/queue}"), true),
        (resource("${aws:username}*"), false),
        (resource("${aws:username, 'jobs'}"), true),
        (resource("${aws:userid}"), false),
        (resource("job${?}"), false),
        (condition("StringLike", "aws:userid", "${*}"), true),
        (condition("StringEquals", "aws:PrincipalAccount", "${aws:ResourceAccount}"), true),
        (condition("StringNotEquals", "aws:PrincipalAccount", "${aws:username}"), true),
        (condition("ArnEquals", "aws:PrincipalArn", "placeholder"), false),
        (condition("ForAnyValue:StringLike", "aws:PrincipalOrgPaths", "*"), false),
        (condition("StringLike", "other:Key", "*"), false),
        (condition("Null", "other:Key", "true"), true),
        (("Principal", json!({"Federated": "accounts.example.com"})), false),
    ] {
        let jobs =
            Queue::under(with(statement("Allow", json!("*"), "*"), element, value.clone())).await;
        assert_eq!(jobs.can_send(&caller).await, expected, "{value}");
    }
}

#[tokio::test]
async fn not_principal_exempts_a_caller_only_with_its_account_role_and_session() {
    let names = [
        format!("arn:aws:iam::{OWN_ACCOUNT}:root"),
        format!("arn:aws:iam::{OWN_ACCOUNT}:role/worker"),
        format!("arn:aws:sts::{OWN_ACCOUNT}:assumed-role/worker/inqueue"),
    ];
    let other = Principal::role(OWN_ACCOUNT, "other").unwrap();
    for listed in [&names[..], &names[1..], &names[..2]] {
        let everyone = |effect| statement(effect, json!("*"), "sqs:SendMessage");
        let deny = with(everyone("Deny"), "NotPrincipal", json!({"AWS": listed}));
        let jobs = Queue::under(json!([everyone("Allow"), deny])).await;
        assert_eq!(jobs.can_send(&bare(OWN_ACCOUNT)).await, listed.len() == 3);
        assert!(!jobs.can_send(&other).await);
    }
}

#[tokio::test]
async fn arns_are_in_the_partition_of_the_region() {
    for (region, partition) in [("us-gov-west-1", "aws-us-gov"), ("cn-north-1", "aws-cn")] {
        let sqs = Sqs::builder().region(region).build().unwrap();
        let failed = Queue::new(&sqs, "failed", &[]).await;
        assert_eq!(failed.arn, format!("arn:{partition}:sqs:{region}:{OWN_ACCOUNT}:failed"));
        let redrive = redrive_policy(&failed, 1);
        let jobs = Queue::new(&sqs, "jobs", &[("RedrivePolicy", &redrive)]).await;
        refused(jobs.set(&[("RedrivePolicy", &redrive.replace(partition, "aws"))]).await)
            .has(INVALID);

        let role = json!({"AWS": format!("arn:{partition}:iam::{OWN_ACCOUNT}:role/worker")});
        jobs.set(&[("Policy", &policy(statement("Allow", role, "*")))]).await.unwrap();
        assert!(jobs.can_send(&bare(OWN_ACCOUNT)).await);
    }
}
