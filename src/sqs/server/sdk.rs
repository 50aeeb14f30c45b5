//! An in-process transport for the AWS SDK for Rust.

use super::dispatch;
use super::faults::LostReply;
use super::service::Sqs;
use crate::config::limits::{Limits, WAIT};
use crate::sqs::iam::Principal;
use crate::sqs::protocol::RequestHead;
use aws_runtime::invocation_id::InvocationIdInterceptor;
use aws_runtime::request_info::RequestInfoInterceptor;
use aws_runtime::service_clock_skew::ServiceClockSkewInterceptor;
use aws_runtime::user_agent::UserAgentInterceptor;
use aws_sdk_sqs::config::endpoint::{self, Endpoint, EndpointFuture, ResolveEndpoint};
use aws_sdk_sqs::config::http::{HttpRequest, HttpResponse};
use aws_sdk_sqs::config::interceptors::BeforeSerializationInterceptorContextRef;
use aws_sdk_sqs::config::retry::RetryPartition;
use aws_sdk_sqs::config::{
    BehaviorVersion, ConfigBag, FrozenLayer, IdentityCache, Intercept, Layer, Region,
    SharedInterceptor, StalledStreamProtectionConfig,
};
use aws_sdk_sqs::error::{BoxError, ConnectorError};
use aws_sdk_sqs::{Client, Config};
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::interceptors::{disable_interceptor, dyn_dispatch_hint};
use aws_smithy_types::body::SdkBody;
use std::sync::Arc;
use std::time::Duration;

impl Sqs {
    /// Returns an AWS SDK client that calls this service in process. It needs no socket,
    /// credentials or environment variables.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), aws_sdk_sqs::Error> {
    /// let client = inqueue::sqs::Sqs::new().client();
    ///
    /// let url = client.create_queue().queue_name("jobs").send().await?.queue_url.unwrap();
    /// client.send_message().queue_url(&url).message_body("resize cat.png").send().await?;
    ///
    /// let received = client.receive_message().queue_url(&url).send().await?;
    /// assert_eq!(received.messages()[0].body(), Some("resize cat.png"));
    /// # Ok(()) }
    /// ```
    pub fn client(&self) -> Client {
        Client::from_conf(self.config())
    }

    /// Returns the configuration of [`client`](Self::client). Pass it to libraries that build their
    /// own client, or customize it with `to_builder`.
    ///
    /// Retries and timeouts work as usual, and each configuration has its own retry budget.
    /// Features that only matter on a network are disabled: signing, endpoint rules, stalled-stream
    /// protection, clock skew correction and the headers that describe the client.
    pub fn config(&self) -> Config {
        self.config_for(None)
    }

    /// Returns a client whose calls are [authorized](Self#access-policies) as `principal`.
    pub fn client_as(&self, principal: &Principal) -> Client {
        Client::from_conf(self.config_as(principal))
    }

    /// Returns the configuration of [`client_as`](Self::client_as).
    pub fn config_as(&self, principal: &Principal) -> Config {
        self.config_for(Some(Arc::new(principal.clone())))
    }

    fn config_for(&self, caller: Option<Arc<Principal>>) -> Config {
        let address = &self.service.address;
        let sqs = self.clone();
        let transport = http_client_fn(move |settings, _| {
            let read_timeout = settings.read_timeout();
            let (sqs, caller) = (sqs.clone(), caller.clone());
            SharedHttpConnector::new(InProcess { sqs, caller, read_timeout })
        });
        let mut config = Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new(address.region.clone()))
            .http_client(transport)
            .endpoint_resolver(FixedEndpoint(
                Endpoint::builder().url(address.in_process_origin()).build(),
            ))
            .allow_no_auth()
            .identity_cache(IdentityCache::no_cache())
            .retry_partition(RetryPartition::custom("inqueue").build())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
        config.push_interceptor(SharedInterceptor::permanent(DisableNetworkInterceptors::new()));
        config.build()
    }
}

#[derive(Clone, Debug)]
struct InProcess {
    sqs: Sqs,
    caller: Option<Arc<Principal>>,
    read_timeout: Option<Duration>,
}

impl HttpConnector for InProcess {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let Self { sqs, caller, read_timeout } = self.clone();
        HttpConnectorFuture::new(async move {
            // Yield now and then, or a consumer that never waits would starve other tasks.
            tokio::task::coop::consume_budget().await;
            let head = RequestHead::in_process(request.method(), request.headers().iter());
            let body = request.body().bytes().ok_or_else(|| user_error("the body is a stream"))?;
            let respond = || dispatch::respond(&sqs.service, &head, caller.as_deref(), body);
            // Only a scripted delay outlasts the longest long poll, so most timeouts need no timer.
            let can_expire = |&limit: &Duration| {
                limit <= WAIT.max(Limits::Sqs) || sqs.service.faults.pending() > 0
            };
            let response = match read_timeout.filter(can_expire) {
                None => respond().await,
                Some(limit) => tokio::time::timeout(limit, respond())
                    .await
                    .map_err(|elapsed| ConnectorError::timeout(elapsed.into()))?,
            };
            if let Some(&lost) = response.extensions().get::<LostReply>() {
                return Err(ConnectorError::io(lost.into()));
            }
            HttpResponse::try_from(response.map(SdkBody::from)).map_err(user_error)
        })
    }
}

fn user_error(cause: impl Into<BoxError>) -> ConnectorError {
    ConnectorError::user(cause.into())
}

#[derive(Debug)]
struct FixedEndpoint(Endpoint);

impl ResolveEndpoint for FixedEndpoint {
    fn resolve_endpoint<'a>(&'a self, _: &'a endpoint::Params) -> EndpointFuture<'a> {
        EndpointFuture::ready(Ok(self.0.clone()))
    }
}

/// Disables the SDK interceptors whose output is unused in process.
#[derive(Debug)]
struct DisableNetworkInterceptors(FrozenLayer);

impl DisableNetworkInterceptors {
    fn new() -> Self {
        const CAUSE: &str = "the call stays in this process";
        let mut layer = Layer::new("inqueue");
        layer.store_put(disable_interceptor::<InvocationIdInterceptor>(CAUSE));
        layer.store_put(disable_interceptor::<RequestInfoInterceptor>(CAUSE));
        layer.store_put(disable_interceptor::<ServiceClockSkewInterceptor>(CAUSE));
        layer.store_put(disable_interceptor::<UserAgentInterceptor>(CAUSE));
        Self(layer.freeze())
    }
}

#[dyn_dispatch_hint]
impl Intercept for DisableNetworkInterceptors {
    fn name(&self) -> &'static str {
        "DisableNetworkInterceptors"
    }

    fn read_before_execution(
        &self,
        _: &BeforeSerializationInterceptorContextRef<'_>,
        config: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        config.push_shared_layer(self.0.clone());
        Ok(())
    }
}
