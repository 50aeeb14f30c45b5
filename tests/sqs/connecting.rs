use crate::support::*;
use aws_sdk_sqs::config::http::{HttpRequest, HttpResponse};
use aws_sdk_sqs::config::interceptors::BeforeTransmitInterceptorContextMut;
use aws_sdk_sqs::config::{BehaviorVersion, Credentials, Region};
use aws_sdk_sqs::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_sqs::error::DisplayErrorContext;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use inqueue::sqs::{Action, Refusal};

#[tokio::test(start_paused = true)]
async fn a_client_built_from_the_shared_config_retries() {
    let sqs = Sqs::builder().region("eu-north-1").build().unwrap();
    sqs.fail_next(Action::CreateQueue, Refusal::Throttled);
    let created = Client::new(&sqs.sdk_config()).create_queue().queue_name("jobs").send().await;
    assert_eq!(created.unwrap().queue_url, Some(sqs.queue_url("jobs")));
    assert_eq!(sqs.calls().len(), 2);
}

#[tokio::test]
async fn the_transport_answers_any_endpoint() {
    let jobs = standard().await;
    let config = aws_sdk_sqs::Config::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new("us-east-1"))
        .credentials_provider(Credentials::new("test", "test", None, None, "test"))
        .endpoint_url("http://elsewhere.invalid")
        .http_client(jobs.sqs.http_client());
    let client = Client::from_conf(config.build());
    client.send_message().queue_url(&jobs.url).message_body("m").send().await.unwrap();
    assert_eq!(jobs.bodies().await, ["m"]);
}

/// Makes a request look like one for DynamoDB, and answers such requests.
#[derive(Debug)]
struct OtherService;

impl Intercept for OtherService {
    fn name(&self) -> &'static str {
        "OtherService"
    }

    fn modify_before_transmit(
        &self,
        context: &mut BeforeTransmitInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), aws_sdk_sqs::error::BoxError> {
        let headers = context.request_mut().headers_mut();
        let signature = headers.get("authorization").unwrap().replace("/sqs/", "/dynamodb/");
        headers.insert("authorization", signature);
        headers.insert("x-amz-target", "DynamoDB_20120810.ListTables");
        Ok(())
    }
}

impl HttpConnector for OtherService {
    fn call(&self, _: HttpRequest) -> HttpConnectorFuture {
        let body = r#"{"QueueUrls":["from the fallback"]}"#;
        HttpConnectorFuture::ready(Ok(HttpResponse::new(200.try_into().unwrap(), body.into())))
    }
}

#[tokio::test]
async fn another_service_gets_the_fallback_or_an_error_that_names_it() {
    let list = |sqs: &Sqs| Client::new(&sqs.sdk_config()).list_queues();
    let error = list(&Sqs::new()).customize().interceptor(OtherService).send().await.unwrap_err();
    let error = DisplayErrorContext(error).to_string();
    assert!(error.contains(r#"does not serve "dynamodb""#), "{error}");

    let fallback = http_client_fn(|_, _| SharedHttpConnector::new(OtherService));
    let sqs = Sqs::builder().fallback(fallback).build().unwrap();
    let reply = list(&sqs).customize().interceptor(OtherService).send().await.unwrap();
    assert_eq!(reply.queue_urls(), ["from the fallback"]);
    assert!(list(&sqs).send().await.unwrap().queue_urls().is_empty());
}
