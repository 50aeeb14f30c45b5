use crate::support::*;
use aws_sdk_sqs::operation::add_permission::builders::AddPermissionFluentBuilder;

fn grant(jobs: &Queue, label: &str) -> AddPermissionFluentBuilder {
    let call = jobs.client.add_permission().queue_url(&jobs.url).label(label);
    call.aws_account_ids("111122223333").actions("ReceiveMessage")
}

#[tokio::test]
async fn permissions_are_statements_of_the_policy() {
    let jobs = standard().await;
    let remove = |label| jobs.client.remove_permission().queue_url(&jobs.url).label(label).send();
    grant(&jobs, "one").send().await.unwrap();
    let expected = r#"{"Version":"2008-10-17","Id":"ARN/SQSDefaultPolicy","Statement":[{"Sid":"one","Effect":"Allow","Principal":{"AWS":"arn:aws:iam::111122223333:root"},"Action":"SQS:ReceiveMessage","Resource":"ARN"}]}"#;
    assert_eq!(jobs.get("Policy").await.unwrap(), expected.replace("ARN", &jobs.arn));
    refused(grant(&jobs, "one").send().await).blames("Label", "one", "Already exists.");

    grant(&jobs, "two").aws_account_ids("444455556666").actions("*").send().await.unwrap();
    remove("one").await.unwrap();
    refused(remove("one").await).blames("Label", "one", "can't find label.");
    let policy: Value = serde_json::from_str(&jobs.get("Policy").await.unwrap()).unwrap();
    assert_eq!(policy["Statement"][0]["Principal"]["AWS"][1], "arn:aws:iam::444455556666:root");
    assert_eq!(policy["Statement"][0]["Action"], json!(["SQS:ReceiveMessage", "SQS:*"]));
    remove("two").await.unwrap();
    assert_eq!(jobs.get("Policy").await, None);
}

#[tokio::test]
async fn a_grant_is_validated_against_the_policy_limits() {
    let jobs = standard().await;
    let call = || grant(&jobs, "label");
    for bad in [grant(&jobs, "a b"), call().aws_account_ids("me"), call().actions("DeleteQueue")] {
        refused(bad.send().await).has(INVALID);
    }
    refused((0..7).fold(call(), |call, _| call.actions("*")).send().await).has("OverLimit");
    let fill_in_flight = (0..50).fold(call(), |call, n| call.aws_account_ids(format!("{n:012}")));
    refused(fill_in_flight.send().await).has("OverLimit");
    for label in 0..20 {
        grant(&jobs, &label.to_string()).send().await.unwrap();
    }
    refused(call().send().await).has("OverLimit");
}

#[tokio::test]
async fn a_policy_keeps_its_order_and_is_minified() {
    let jobs = standard().await;
    let policy = "{\n  \"Version\": \"2012-10-17\",\n  \"Statement\": {\"Sid\": \"a \\\" b \\\\\", \
                  \"Resource\": \"not an ARN\", \"Principal\": \"*\", \
                  \"Effect\": \"Allow\", \"Action\": \"*\"}, \"Id\": \"last\" }";
    jobs.set(&[("Policy", policy)]).await.unwrap();
    let statement = r#"{"Sid":"a \" b \\","Resource":"not an ARN","Principal":"*","Effect":"Allow","Action":"*"}"#;
    let with = |it: &str| format!(r#"{{"Version":"2012-10-17","Statement":{it},"Id":"last"}}"#);
    assert_eq!(jobs.get("Policy").await.unwrap(), with(statement));

    grant(&jobs, "extra").send().await.unwrap();
    jobs.client.remove_permission().queue_url(&jobs.url).label("extra").send().await.unwrap();
    assert_eq!(jobs.get("Policy").await.unwrap(), with(&format!("[{statement}]")));
}

#[tokio::test]
async fn a_policy_that_sqs_could_not_store_is_refused() {
    let jobs = standard().await;
    let for_principal = |name: &str| {
        json!({"Statement": [{"Effect": "Allow", "Principal": {"AWS": name}, "Action": "*"}]})
            .to_string()
    };
    for name in ["*", "111122223333", "arn:aws:iam::111122223333:role/worker"] {
        jobs.set(&[("Policy", &for_principal(name))]).await.unwrap();
    }
    for name in ["nobody", "arn:aws:iam::111122223333:role/*"] {
        refused(jobs.set(&[("Policy", &for_principal(name))]).await)
            .is("InvalidAttributeValue", "Invalid value for the parameter Policy.");
    }
    for policy in ["{", "[]", r#"{"Statement":1}"#] {
        refused(jobs.set(&[("Policy", policy)]).await).has("InvalidAttributeValue");
    }
}
