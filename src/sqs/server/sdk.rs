//! An in-process transport for the AWS SDK for Rust.

use super::dispatch;
use super::faults::LostReply;
use super::service::{Sqs, SqsBuilder};
use crate::config::limits::{Limits, WAIT};
use crate::sqs::iam::Principal;
use crate::sqs::protocol::RequestHead;
use crate::util::text::excerpt;
use aws_runtime::invocation_id::InvocationIdInterceptor;
use aws_runtime::request_info::RequestInfoInterceptor;
use aws_runtime::service_clock_skew::ServiceClockSkewInterceptor;
use aws_runtime::user_agent::UserAgentInterceptor;
use aws_sdk_sqs::config::auth::{self, ResolveAuthScheme};
use aws_sdk_sqs::config::endpoint::{self, Endpoint, EndpointFuture, ResolveEndpoint};
use aws_sdk_sqs::config::http::{HttpRequest, HttpResponse};
use aws_sdk_sqs::config::interceptors::{
    BeforeSerializationInterceptorContextRef, BeforeTransmitInterceptorContextMut,
};
use aws_sdk_sqs::config::retry::{RetryConfig, RetryPartition};
use aws_sdk_sqs::config::{
    BehaviorVersion, ConfigBag, Credentials, FrozenLayer, HttpClient, IdentityCache, Intercept,
    Layer, Region, RuntimeComponents, SharedCredentialsProvider, SharedHttpClient,
    StalledStreamProtectionConfig,
};
use aws_sdk_sqs::error::{BoxError, ConnectorError};
use aws_sdk_sqs::{Client, Config};
use aws_smithy_runtime::client::auth::no_auth::NO_AUTH_SCHEME_ID;
use aws_smithy_runtime::client::retries::TokenBucket;
use aws_smithy_runtime_api::client::auth::AuthSchemeOptionsFuture;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::interceptors::disable_interceptor;
use aws_smithy_types::body::SdkBody;
use aws_types::SdkConfig;
use std::sync::Arc;
use std::time::Duration;
use uuid::Uuid;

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

    /// Returns a shared configuration, for code that builds its own clients. It has this service's
    /// region and [transport](Self::http_client), dummy credentials, standard retries and an
    /// endpoint that never resolves.
    ///
    /// An `SdkConfig` cannot carry a retry budget, and the SDK shares one among all clients of a
    /// service and region in the process. A test that scripts a long outage should therefore give
    /// its `Sqs` a [region](SqsBuilder::region) of its own, or use [`config`](Self::config).
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), aws_sdk_sqs::Error> {
    /// let sqs = inqueue::sqs::Sqs::new();
    /// let client = aws_sdk_sqs::Client::new(&sqs.sdk_config());
    ///
    /// client.create_queue().queue_name("jobs").send().await?;
    /// assert!(sqs.broker().get("jobs").is_some());
    /// # Ok(()) }
    /// ```
    pub fn sdk_config(&self) -> SdkConfig {
        let address = &self.service.address;
        let credentials = Credentials::new("test", "test", None, None, "inqueue");
        SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new(address.region.clone()))
            .endpoint_url(address.in_process_origin())
            .credentials_provider(SharedCredentialsProvider::new(credentials))
            .http_client(self.http_client())
            .retry_config(RetryConfig::standard())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .build()
    }

    /// Returns the in-process transport, for a configuration that is built elsewhere.
    ///
    /// It answers every SQS request, whatever its endpoint. A request for another service goes to
    /// the [fallback](SqsBuilder::fallback), or fails with an error that names the service.
    pub fn http_client(&self) -> SharedHttpClient {
        self.transport(None)
    }

    fn transport(&self, caller: Option<Arc<Principal>>) -> SharedHttpClient {
        let sqs = self.clone();
        http_client_fn(move |settings, components| {
            let fallback = sqs.service.fallback.as_ref();
            SharedHttpConnector::new(InProcess {
                sqs: sqs.clone(),
                caller: caller.clone(),
                read_timeout: settings.read_timeout(),
                fallback: fallback.map(|client| client.http_connector(settings, components)),
            })
        })
    }

    fn config_for(&self, caller: Option<Arc<Principal>>) -> Config {
        let address = &self.service.address;
        Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new(address.region.clone()))
            .http_client(self.transport(caller))
            .endpoint_resolver(FixedEndpoint(
                Endpoint::builder().url(address.in_process_origin()).build(),
            ))
            .auth_scheme_resolver(Unsigned)
            .identity_cache(IdentityCache::no_cache())
            // Older SDKs do not retry unless they are told to.
            .retry_config(RetryConfig::standard())
            .retry_partition(RetryPartition::new(OwnRetryBudget::PARTITION))
            .interceptor(OwnRetryBudget::new())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .interceptor(DisableNetworkInterceptors::new())
            .build()
    }
}

impl SqsBuilder {
    /// Sets the transport for requests to other services, such as S3, from clients that use
    /// [`Sqs::sdk_config`] or [`Sqs::http_client`]. By default such requests fail.
    ///
    /// Requests are passed on unchanged. The endpoint of `sdk_config` never resolves, so a
    /// fallback that opens sockets needs a client with its own `endpoint_url`.
    pub fn fallback(mut self, http_client: impl HttpClient + 'static) -> Self {
        self.fallback = Some(SharedHttpClient::new(http_client));
        self
    }
}

#[derive(Clone, Debug)]
struct InProcess {
    sqs: Sqs,
    caller: Option<Arc<Principal>>,
    read_timeout: Option<Duration>,
    fallback: Option<SharedHttpConnector>,
}

impl HttpConnector for InProcess {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        if !is_served(&request) {
            return match &self.fallback {
                Some(fallback) => fallback.call(request),
                None => HttpConnectorFuture::ready(Err(not_served(&request))),
            };
        }
        let Self { sqs, caller, read_timeout, .. } = self.clone();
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

fn is_served(request: &HttpRequest) -> bool {
    let is_sqs = |target: &str| target.starts_with("AmazonSQS.");
    // An unsigned SNS request shows its service only in its API version, which follows the action.
    let is_sns_version =
        |body: &[u8]| body.split(|&it| it == b'&').nth(1) == Some(b"Version=2010-03-31");
    request.headers().get("x-amz-target").is_some_and(is_sqs)
        || signing_name(request) == Some("sns")
        || request.body().bytes().is_some_and(is_sns_version)
}

/// Returns the service in a signature's scope, `<key>/<date>/<region>/<service>/aws4_request`.
fn signing_name(request: &HttpRequest) -> Option<&str> {
    let (scope, _) = request.headers().get("authorization")?.split_once("/aws4_request")?;
    scope.rsplit('/').next()
}

fn not_served(request: &HttpRequest) -> ConnectorError {
    let service = signing_name(request).or_else(|| request.headers().get("x-amz-target"));
    let service = excerpt(service.unwrap_or(request.uri()));
    user_error(format!(
        "inqueue does not serve {service:?}; set a transport for it with `SqsBuilder::fallback`"
    ))
}

fn user_error(cause: impl Into<BoxError>) -> ConnectorError {
    ConnectorError::user(cause.into())
}

/// Turns off request signing.
#[derive(Debug)]
struct Unsigned;

impl ResolveAuthScheme for Unsigned {
    fn resolve_auth_scheme<'a>(
        &'a self,
        _: &'a auth::Params,
        _: &'a ConfigBag,
        _: &'a RuntimeComponents,
    ) -> AuthSchemeOptionsFuture<'a> {
        AuthSchemeOptionsFuture::ready(Ok(vec![NO_AUTH_SCHEME_ID.into()]))
    }
}

#[derive(Debug)]
struct FixedEndpoint(Endpoint);

impl ResolveEndpoint for FixedEndpoint {
    fn resolve_endpoint<'a>(&'a self, _: &'a endpoint::Params) -> EndpointFuture<'a> {
        EndpointFuture::ready(Ok(self.0.clone()))
    }
}

/// Gives a configuration a retry budget that is freed with it.
///
/// The SDK keeps a budget for each partition name until the process ends. So all configurations
/// name one partition, and this replaces its budget once the SDK has looked it up.
#[derive(Debug)]
struct OwnRetryBudget(FrozenLayer);

impl OwnRetryBudget {
    const PARTITION: &str = "inqueue";

    fn new() -> Self {
        let mut layer = Layer::new("inqueue retry budget");
        layer.store_put(TokenBucket::default());
        // Adaptive retries, which are off by default, look up their rate limiter by this name.
        layer.store_put(RetryPartition::new(Uuid::new_v4().to_string()));
        Self(layer.freeze())
    }
}

impl Intercept for OwnRetryBudget {
    fn name(&self) -> &'static str {
        "OwnRetryBudget"
    }

    fn modify_before_retry_loop(
        &self,
        _: &mut BeforeTransmitInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        config: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        // A partition that the user has chosen keeps its budget.
        if config.load::<RetryPartition>() == Some(&RetryPartition::new(Self::PARTITION)) {
            config.push_shared_layer(self.0.clone());
        }
        Ok(())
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
